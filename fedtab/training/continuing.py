"""The config of a run that goes on from another: a resumed one, or one with `init-from`."""

from collections.abc import Mapping

from fedtab.base.settings import Value, keys
from fedtab.data.study import Study
from fedtab.errors import UsageError
from fedtab.training.config import THRESHOLDS, RunConfig, config_values, parse_config
from fedtab.training.design import with_study, without_study

_NOT_INHERITED = (
    *("study", "sites", "holdout-sites", "min-sites", "quorum", "site-dropout", "track"),
    *("server-data", "out", "resume", "init-from"),
)
_OF_THE_MODEL = ("label", "event", "event-values", "horizon", "model", "hidden-layers")
_MAY_CHANGE = [key for key, one in keys(RunConfig).items() if one.metadata.get("may_change")]


def resumed_config(before: RunConfig, overrides: Mapping[str, Value], trained: bool) -> RunConfig:
    """The run's own config with the overrides. Once it has `trained`, few keys may change."""
    old = config_values(before)
    config = parse_config({**old, **overrides})
    new = config_values(config)
    changed = [key for key in new if new[key] != old[key] and key not in _MAY_CHANGE]
    if trained and before.is_private and config.num_server_rounds != before.num_server_rounds:
        raise UsageError(
            "a private run has shared its epsilon among its rounds, so a resume can't change "
            "num-server-rounds. Leave that out, or start a new run."
        )
    if changed and trained:
        changes = _told(changed, old, new)
        raise UsageError(
            f"the run can't be resumed with another schema or model, and this changes {changes}. "
            f"Start a new run. A resumed one may change {', '.join(_MAY_CHANGE[1:-3])}."
        )
    return config


def inherited_config(
    before: RunConfig, old_study: Study, study: Study, overrides: Mapping[str, Value]
) -> tuple[RunConfig, Study]:
    """The earlier run's config with the overrides, and its study unless there is a new one."""
    if before.is_private:
        raise UsageError(
            "init-from doesn't work with a run under epsilon, whose network is of another kind. "
            "Start a new run."
        )
    dropped = [*_NOT_INHERITED, *(THRESHOLDS if overrides.keys() & THRESHOLDS else ())]
    dropped += ["strategy-options"] if "strategy" in overrides else []
    old = config_values(without_study(before, old_study, ()))
    config = parse_config({key: old[key] for key in old if key not in dropped} | dict(overrides))
    study = study if study.text else old_study
    config = with_study(config, study, overrides)
    require_same_model(before, config)
    return config, study


def require_same_model(before: RunConfig, now: RunConfig) -> None:
    old, new = config_values(before), config_values(now)
    if changed := [key for key in _OF_THE_MODEL if str(old[key]) != str(new[key])]:
        changes = _told(changed, old, new)
        raise UsageError(
            f"init-from goes on with the earlier model, but this changes {changes}. Leave that "
            "out, or train a new model without init-from."
        )


def _told(changed: list[str], old: Mapping[str, Value], new: Mapping[str, Value]) -> str:
    return ", ".join(f"{key} from {old[key]!r} to {new[key]!r}" for key in changed)
