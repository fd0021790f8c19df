"""A run's design: its config, completed by its study."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from fedtab.base.document import read_text
from fedtab.base.settings import written
from fedtab.data.study import Study, parse_study
from fedtab.errors import UsageError, quote
from fedtab.protocol.messages import OF_ANY_LABEL, OF_DESIGN
from fedtab.tables import key
from fedtab.tasks import TASKS
from fedtab.training.config import (
    RunConfig,
    config_values,
    in_use,
    parse_config,
    refuse_under_epsilon,
)

_NO_NOISY_FORM = ("event", "holdout-sites", "split-column", "subgroups")


def load_study(path: Path | None) -> Study:
    return Study() if path is None else parse_study(read_text(path), path.name, TASKS)


def with_study(config: RunConfig, study: Study, given: Collection[str]) -> RunConfig:
    """Take the keys that the study has too from it, unless they were `given` or set."""
    _require_epsilon(config)
    own, usual = written(config), written(RunConfig())
    kept = {name for name in own if name in given or own[name] != usual[name]}
    label = config.label if "label" in kept else study.label or config.label
    is_other_label = key(label) != key(study.label or "Label")
    task = config.task if "task" in kept or is_other_label else study.task or None
    person = config.group_column if "group-column" in kept else study.person
    names = OF_ANY_LABEL if is_other_label or task != (study.task or None) else OF_DESIGN
    design = {n: getattr(study, n) for n in names if n.replace("_", "-") not in kept}
    config = replace(config, label=label, task=task, group_column=person, **design)
    config = replace(config, task=task or ("survival" if config.event else None))
    _require_whole_design(config)
    return config


def _require_epsilon(config: RunConfig) -> None:
    """Of a whole config, in which a `delta` alone would protect nothing."""
    if config.delta != RunConfig.delta and not config.is_private:
        raise UsageError("delta does nothing without epsilon. Add that, as in -c epsilon=1.")


def _require_whole_design(config: RunConfig) -> None:
    refuse_under_epsilon(config, _NO_NOISY_FORM, ", in the study too")
    if config.task and TASKS[config.task].has_event and not config.event:
        raise UsageError(
            f"task {quote(config.task)} needs the column that says whether the event happened, as "
            """in -c 'label="days" event="died"'."""
        )
    if not (config.task and TASKS[config.task].has_event) and (
        idle := in_use(config, ("event", "event-values", "horizon"))
    ):
        raise UsageError(f'{idle[0]} is only for task="survival". Set that, or leave it out.')
    if bool(config.split_column) != bool(config.test_from):
        raise UsageError(
            "a split by time needs both split-column and test-from, as in "
            """-c 'split-column="admitted" test-from="2024-01-01"'."""
        )
    roles = [key(name) for name in (config.label, config.event, config.split_column) if name]
    if len(set(roles)) < len(roles) or set(roles[: 1 + bool(config.event)]) & {
        *map(key, config.subgroups)
    }:
        raise UsageError(
            "the label and the event can't also be each other, the split-column or a subgroup."
        )


def without_study(config: RunConfig, study: Study, given: Collection[str]) -> RunConfig:
    """Undo `with_study`, so that a run that failed early can start again under a corrected one."""
    own, taken = config_values(config), config_values(with_study(RunConfig(), study, ()))
    return parse_config({k: v for k, v in own.items() if k in given or v != taken[k]})


def require_same_study(before: Study, now: Study) -> None:
    if before.digest != now.digest:
        raise UsageError(
            "the run can't be resumed under another study. Leave the study out to go on with the "
            "run's own, or start a new run."
        )
