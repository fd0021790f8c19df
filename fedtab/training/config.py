"""The run config, parsed and validated once. `None` stands for "auto" throughout."""

import difflib
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fedtab.errors import UsageError, quote

Value = bool | int | float | str
TASKS = ("binary", "multiclass", "regression")
STRATEGIES = (
    "fedavg",
    "fedprox",
    "fedadam",
    "fedyogi",
    "scaffold",
    "median",
    "trimmed-mean",
    "fedproto",
)


@dataclass(frozen=True)
class TableConfig:
    """How a site's table becomes features, a target and a split."""

    label: str = "Label"
    task: str | None = None
    ignore_columns: tuple[str, ...] = ()
    categorical_columns: tuple[str, ...] = ()
    seed: int = 0


@dataclass(frozen=True)
class RunConfig:
    label: str = "Label"
    task: str | None = None
    ignore_columns: tuple[str, ...] = ()
    categorical_columns: tuple[str, ...] = ()
    model: str = "auto"
    hidden_layers: tuple[int, ...] | None = None
    num_server_rounds: int | None = None
    local_epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    patience: int | None = None
    strategy: str | None = None
    seed: int = 0
    compare_local: bool = True
    sites: tuple[str, ...] = ()
    min_sites: int | None = None
    quorum: int | None = None
    round_timeout: float = 600
    wait_timeout: float = 60
    site_dropout: float = 0.0
    server_data: str = ""
    out: str = ""
    resume: str = ""
    check_only: bool = False

    @property
    def table(self) -> TableConfig:
        return TableConfig(
            self.label, self.task, self.ignore_columns, self.categorical_columns, self.seed
        )


@dataclass(frozen=True)
class _Rule:
    allowed: str
    accepts: Callable[[Any], object]
    convert: Callable[[Any], object] = lambda value: value
    auto: bool = False


def _whole(low: int, high: int, auto: bool = True) -> _Rule:
    allowed = f"a whole number from {low:,} to {high:,}"
    return _Rule(allowed, lambda v: type(v) is int and low <= v <= high, auto=auto)


def _number(allowed: str, test: Callable[[float], bool], auto: bool = False) -> _Rule:
    return _Rule(
        allowed, lambda v: type(v) in (int, float) and math.isfinite(v) and test(v), float, auto
    )


def _choice(choices: tuple[str, ...]) -> _Rule:
    return _Rule(f"one of {', '.join(map(quote, choices))}", lambda v: v in choices, auto=True)


def _text(allowed: str, pattern: str = "(?s).*") -> _Rule:
    return _Rule(allowed, lambda v: isinstance(v, str) and re.fullmatch(pattern, v))


def _split(value: object) -> tuple[str, ...]:
    return tuple(name.strip() for name in str(value).split(",") if name.strip())


_NAMES = _Rule('names in one text, such as "a,b"', lambda v: isinstance(v, str), _split)
_FLAG = _Rule("true or false", lambda v: isinstance(v, bool))
_SECONDS = _number("a number of seconds, above 0 and up to a week", lambda v: 0 < v <= 604_800)
_RULES = {
    "label": _text("a column's name", r"(?s).*\S.*"),
    "task": _choice(TASKS),
    "ignore-columns": _NAMES,
    "categorical-columns": _NAMES,
    "model": _text(
        '"auto", "mlp", "linear" or "module:function"', r"auto|mlp|linear|\w+(\.\w+)*:\w+"
    ),
    "hidden-layers": _Rule(
        'widths from 1 to 99999 in one text, such as "128,64"',
        lambda v: re.fullmatch(r" *[1-9]\d{0,4}( *, *[1-9]\d{0,4})* *", str(v)),
        lambda v: tuple(map(int, _split(v))),
        auto=True,
    ),
    "num-server-rounds": _whole(1, 1_000_000),
    "local-epochs": _whole(1, 1_000_000),
    "batch-size": _whole(1, 1_000_000),
    "learning-rate": _number("a number above 0", lambda v: v > 0, auto=True),
    "patience": _whole(0, 1_000_000),
    "strategy": _choice(STRATEGIES),
    "seed": _whole(0, 2**31 - 1, auto=False),
    "compare-local": _FLAG,
    "sites": _NAMES,
    "min-sites": _whole(1, 100_000),
    "quorum": _whole(1, 100_000),
    "round-timeout": _SECONDS,
    "wait-timeout": _SECONDS,
    "site-dropout": _number("a share from 0 to below 1", lambda v: 0 <= v < 1),
    "server-data": _text("a folder's path"),
    "out": _text("a folder's path"),
    "resume": _text("a run folder's path"),
    "check-only": _FLAG,
}


def parse_config(values: Mapping[str, Value]) -> RunConfig:
    """Check every key and value, and name all that are wrong in one `UsageError`."""
    fields: dict[str, Any] = {}
    problems = []
    for key, value in values.items():
        rule = _RULES.get(key)
        if rule is None:
            close = difflib.get_close_matches(key, _RULES, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(_RULES)}."
            problems.append(f"the run config has no key {quote(key)}. {hint}")
        elif rule.auto and value == "auto":
            fields[key.replace("-", "_")] = None
        elif rule.accepts(value):
            fields[key.replace("-", "_")] = rule.convert(value)
        else:
            given = quote(value) if isinstance(value, str) else str(value).lower()
            or_auto = ', or "auto"' if rule.auto else ""
            problems.append(f"{key} must be {rule.allowed}{or_auto}, but is {given}.")
    if problems:
        raise UsageError("\n".join(problems))
    return RunConfig(**fields)


def config_values(config: RunConfig) -> dict[str, Value]:
    """Undo `parse_config`: the keys and values as a user writes them."""

    def written(value: Any) -> Value:
        if isinstance(value, tuple):
            return ",".join(map(str, value))
        return "auto" if value is None else value

    return {name.replace("_", "-"): written(value) for name, value in vars(config).items()}
