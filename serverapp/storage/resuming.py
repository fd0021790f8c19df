"""What may differ when a run is resumed."""

from collections.abc import Mapping

from fedtab.base.settings import Value
from fedtab.errors import UsageError
from fedtab.training.config import RunConfig, config_values, parse_config

_MAY_CHANGE = (
    "num-server-rounds",
    "patience",
    "compare-local",
    "min-sites",
    "quorum",
    "round-timeout",
    "wait-timeout",
    "site-dropout",
    "server-data",
    "out",
    "resume",
)


def resumed_config(before: RunConfig, overrides: Mapping[str, Value], trained: bool) -> RunConfig:
    """The run's own config with the overrides. Once it has `trained`, few keys may change."""
    old = config_values(before)
    config = parse_config({**old, **overrides})
    new = config_values(config)
    changed = [key for key in new if new[key] != old[key] and key not in _MAY_CHANGE]
    if changed and trained:
        changes = ", ".join(f"{key} from {old[key]!r} to {new[key]!r}" for key in changed)
        raise UsageError(
            f"the run can't be resumed with another schema or model, and this changes {changes}. "
            f"Start a new run. A resumed one may change {', '.join(_MAY_CHANGE[:-3])}."
        )
    return config
