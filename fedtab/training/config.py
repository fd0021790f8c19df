"""The run config, parsed and validated once. `None` stands for "auto" throughout."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from fedtab.base.document import as_text
from fedtab.base.own_code import REFERENCE
from fedtab.base.settings import Value, pairs, parse, setting, written
from fedtab.data.study import Study, horizon_setting, test_from_setting
from fedtab.errors import UsageError, quote, quote_some
from fedtab.protocol.messages import OF_DESIGN, Intent, TableConfig
from fedtab.protocol.policy import delta_setting
from fedtab.strategies import STRATEGIES, configured
from fedtab.tasks import TASKS


def _whole(low: int, high: int, default: int | None = None, **more: Any) -> Any:
    return setting(default, f"a whole number from {low:,} to {high:,}", ge=low, le=high, **more)


def _choice(names: Iterable[str]) -> Any:
    allowed = f"one of {', '.join(map(quote, names))}"  # A stored run may have any other.
    return setting(None, allowed, read=lambda name: name if name in tuple(names) else [])


def _strategy() -> Any:
    def known(name: object) -> object:
        return name if name in tuple(STRATEGIES) or re.fullmatch(REFERENCE, str(name)) else []

    allowed = f'one of {", ".join(map(quote, STRATEGIES))}, or "module:Class"'
    return setting(None, allowed, read=known)


def _numbers_by_name(allowed: str, word: str = "", least: float = -math.inf) -> Any:
    def checked(text: Any) -> object:
        with suppress(ValueError, AttributeError):
            return text if text == word or all(n > least for n in pairs(text).values()) else None
        return None

    return setting("", allowed, read=checked)


def _share() -> Any:
    return setting(None, "a number between 0 and 1", gt=0, lt=1)


def _trackers() -> Any:
    allowed = 'any of "mlflow", "tensorboard" and "wandb", in one text with commas'
    return _names(allowed, may_change=True)


def _seconds(default: float) -> Any:
    allowed = "a number of seconds, above 0 and up to a week"
    return setting(default, allowed, gt=0, le=604_800, may_change=True)


def _names(allowed: str = 'names in one text, such as "a,b"', **more: Any) -> Any:
    def split(value: object) -> list[str] | None:
        text = as_text(value) if type(value) is int else value
        return list(filter(None, map(str.strip, text.split(",")))) if type(text) is str else None

    return setting((), allowed, read=split, **more)


def _widths(text: object) -> list[int | str]:
    parts = str(text).split(",")
    return [int(part) if re.fullmatch(r" *[1-9]\d{0,4} *", part) else part for part in parts]


@dataclass(frozen=True)
class RunConfig:
    """A resumed run keeps all settings but those that `may_change`."""

    label: str = setting("Label", "a column's name", pattern=r"\S")
    task: str | None = _choice(TASKS)
    event: str = setting("", "a column's name")
    event_values: tuple[str, ...] = _names()
    horizon: float | None = horizon_setting()
    ignore_columns: tuple[str, ...] = _names()
    categorical_columns: tuple[str, ...] = _names()
    group_column: str | None = setting(None, 'a column\'s name, or "" for none')
    split_column: str = setting("", "a column's name")
    test_from: str = test_from_setting()
    subgroups: tuple[str, ...] = _names()
    study: str = setting("", "a study file's path", may_change=True)
    model: str = setting(
        "auto",
        '"auto", "network", "trees", "mlp", "linear" or "module:function"',
        pattern=rf"^(auto|network|trees|mlp|linear|{REFERENCE})$",
    )
    hidden_layers: tuple[int, ...] | None = setting(
        None, 'widths from 1 to 99999 in one text, such as "128,64"', read=_widths
    )
    num_server_rounds: int | None = _whole(1, 1_000_000, may_change=True)
    local_epochs: int | None = _whole(1, 1_000_000)
    batch_size: int | None = _whole(1, 1_000_000)
    learning_rate: float | None = setting(None, "a number above 0", gt=0, allow_inf_nan=False)
    patience: int | None = _whole(0, 1_000_000, may_change=True)
    strategy: str | None = _strategy()
    strategy_options: str = _numbers_by_name('numbers by name, such as "proximal-mu=0.1"')
    class_weights: str = _numbers_by_name(
        '"balanced", or numbers above 0 by class, such as "yes=5,no=1"', "balanced", 0
    )
    threshold: float | None = _share()
    target_sensitivity: float | None = _share()
    target_precision: float | None = _share()
    seed: int = _whole(0, 2**31 - 1, default=0)
    compare_local: bool = setting(True, "true or false", may_change=True)
    secure_aggregation: bool | None = setting(None, "true or false")
    epsilon: Annotated[float, Field(ge=0.01, le=1000)] | Literal["none"] = setting(
        "none", 'a number from 0.01 to 1,000, or "none"'
    )
    delta: float = delta_setting()
    sites: tuple[str, ...] = _names()
    holdout_sites: tuple[str, ...] = _names()
    min_sites: int | None = _whole(1, 100_000, may_change=True)
    quorum: int | None = _whole(1, 100_000, may_change=True)
    round_timeout: float = _seconds(600)
    wait_timeout: float = _seconds(60)
    site_dropout: float = setting(0.0, "a share from 0 to below 1", ge=0, lt=1, may_change=True)
    track: tuple[Literal["mlflow", "tensorboard", "wandb"], ...] = _trackers()
    server_data: str = setting("", "a folder's path", may_change=True)
    out: str = setting("", "a folder's path", may_change=True)
    resume: str = setting("", "a run folder's path", may_change=True)
    init_from: str = setting("", "a run folder's path")
    evaluate: str = setting("", "a run folder's path")
    check_only: bool = setting(False, "true or false")

    @property
    def table(self) -> TableConfig:
        return self.table_under(Study())

    @property
    def is_private(self) -> bool:
        return self.epsilon != "none"

    @property
    def own_code(self) -> dict[str, str]:
        """By key, what it names of a user's own modules."""
        named = {"model": self.model, "strategy": self.strategy or ""}
        return {key: name for key, name in named.items() if ":" in name}

    @property
    def intent(self) -> Intent:
        masked, trees = bool(self.secure_aggregation), self.model in ("auto", "trees")
        trees = trees and not self.is_private
        return Intent(self.strategy or "fedavg", self.batch_size, masked, trees)

    def table_under(self, study: Study) -> TableConfig:
        """For a config that `with_study` has completed."""
        names = self.ignore_columns, self.categorical_columns
        sent = replace(study, text="")
        design = {name: getattr(self, name) for name in OF_DESIGN}
        return TableConfig(
            self.label, self.task, *names, self.seed, self.group_column, sent, **design
        )


THRESHOLDS = ("threshold", "target-sensitivity", "target-precision")
_NOT_PRIVATE = ("strategy", "strategy-options", "local-epochs", "batch-size", "patience")
_NOT_PRIVATE_EITHER = (*THRESHOLDS[1:], "class-weights", "init-from")
_OF_NETWORKS = ("hidden-layers", "local-epochs", "batch-size", "learning-rate")


def parse_config(values: Mapping[str, Value]) -> RunConfig:
    config = parse(RunConfig, values, "the run config")
    if config.is_private and (unused := in_use(config, _NOT_PRIVATE)):
        raise UsageError(
            f"epsilon doesn't work with {' and '.join(unused)}: a private round is one noisy "
            "gradient of all rows, and no rows are spent on validation. Leave that out."
        )
    refuse_under_epsilon(config, _NOT_PRIVATE_EITHER)
    if len(both := in_use(config, THRESHOLDS)) > 1:
        raise UsageError(f"{' and '.join(both)} each set the threshold. Keep one of them.")
    if config.model == "trees":
        _require_fit_for_trees(config)
    if "strategy" not in config.own_code:
        require_fit_strategy(config)
    return config


def in_use(config: RunConfig, keys: Iterable[str]) -> list[str]:
    values = written(config)
    return [key for key in keys if values[key]]


def refuse_under_epsilon(config: RunConfig, keys: Iterable[str], where: str = "") -> None:
    if config.is_private and (refused := in_use(config, keys)):
        what = " and ".join(refused).replace("event", 'task="survival"')
        raise UsageError(
            f"epsilon doesn't work with {what}, for which there are no noisy statistics. Leave "
            f"one of them out{where}."
        )


def require_fit_strategy(config: RunConfig) -> None:
    """A user's own can be tried only inside the app."""
    strategy = configured(config.intent.strategy, config.strategy_options)
    if config.secure_aggregation and not strategy.sum_is_enough:
        others = quote_some((name for name, one in STRATEGIES.items() if one.sum_is_enough), 20)
        raise UsageError(
            f"strategy {quote(config.strategy)} needs each site's own update, which "
            f"secure-aggregation hides. Choose among {others}."
        )


def _require_fit_for_trees(config: RunConfig) -> None:
    if config.is_private:
        raise UsageError(
            'epsilon doesn\'t work with model="trees", whose splits have no noise. Leave the model '
            "out, and the run trains a network."
        )
    unused, strategy = in_use(config, _OF_NETWORKS), config.intent.strategy
    if strategy in STRATEGIES.keys() - {"fedavg"} and not STRATEGIES[strategy].is_robust:
        unused.append(f"strategy {quote(strategy)}")
    if unused:
        raise UsageError(
            f'model="trees" doesn\'t work with {" and ".join(unused)}, which only a network has '
            "a use for. Leave one of them out."
        )
    if config.num_server_rounds == 1:
        raise UsageError(
            'model="trees" needs num-server-rounds of 2 or more, since a tree is proposed in one '
            "round and gets its values in the next."
        )


def config_values(config: RunConfig) -> dict[str, Value]:
    """Undo `parse_config`: the keys and values as a user writes them."""
    return {
        key: ",".join(map(str, v)) if isinstance(v, tuple) else "auto" if v is None else v
        for key, v in written(config).items()
    }
