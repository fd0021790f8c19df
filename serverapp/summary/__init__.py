"""A run's record as summary.json, which holds every figure of the report. See docs/report.md."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

from fedtab.data.new_rows import reading
from fedtab.protocol.plan import describe
from fedtab.protocol.rounds import Assessment, SiteResult
from fedtab.report import figures, population
from fedtab.scoring.scores import merge
from fedtab.tasks import METRICS, task_of
from fedtab.tasks.task import Task
from fedtab.training.config import config_values
from fedtab.training.learning import scored
from serverapp.record import Cost, Masking, Record
from serverapp.summary import data, joining, outside, privacy, retraining
from serverapp.summary.disclosure import disclosed
from serverapp.summary.splits import split_id

FORMAT_VERSION = 1


def summarise(record: Record) -> dict[str, Any]:
    """Strict JSON, for a record at any stage. One that is still running counts as interrupted."""
    schema = record.job.schema if record.job else None
    task = task_of(schema) if schema else None
    completed = record.status == "completed"
    best = record.learning.best if record.learning else None
    best_round = best.round if best else len(record.rounds) if completed else None
    results = _results(record, task)
    best = record.privacy.chosen if record.privacy else best
    summary = {
        "format_version": FORMAT_VERSION,
        "status": "completed" if completed else "failed",
        "error": "" if completed else record.error or "the run was interrupted.",
        "run_id": record.run_id,
        "started": record.started,
        "seconds": record.seconds,
        "label": schema.label if schema else record.config.label,
        "task": schema.task if schema else None,
        "classes": schema.classes if schema else [],
        "survival": figures.of_survival(schema),
        "person": next((one.person for one in record.profiles.values() if one.person), None),
        "rounds": len(record.rounds),
        "best_round": best_round,
        "threshold": best.threshold if best else record.config.threshold,
        "threshold_target": _target(record),
        "trees": _trees(record),
        **reading(record.study, record.habits),
        **(scores := _scores(record, task, best_round, results)),
        "joining": joining.summarise(record, task, results) if task else None,
        "retraining": retraining.summarise(record, _assessments(record), scores["min_count"]),
        "outside": outside.summarise(record),
        "subgroups": _subgroups(record, task, scores["min_count"]),
        "population": _population(record, task, results) if task else None,
        "effects": {column: asdict(effect) for column, effect in record.effects.items()},
        "sites": _sites(record, results),
        "failures": [asdict(failure) for failure in record.failures],
        "history": _history(record, task),
        "data": data.summarise(record, schema),
        "secure_aggregation": _masking(record),
        "privacy": privacy.summarise(record),
        "disclosed": disclosed(record),
        "plan": describe(record.job.plan) if record.job else None,
        "config": config_values(record.config),
        "versions": record.versions,
        "code_digest": record.code_digest,
    }
    return figures.strict(summary)


def _target(record: Record) -> dict[str, Any] | None:
    if not (record.job and record.learning) or record.job.plan.threshold.kind in ("auto", "fixed"):
        return None
    rule = record.job.plan.threshold
    return {"metric": rule.kind, "value": rule.value, "met": record.learning.meets_target}


def _trees(record: Record) -> dict[str, float] | None:
    """Those of the best model so far."""
    now = record.learning
    if not (now and now.boosting):
        return None
    model = now.best or scored(now)
    return {"count": len(model.forest or ()), "share": model.tree_share}


def _scores(
    record: Record, task: Task | None, best_round: int | None, results: dict[str, SiteResult]
) -> dict[str, Any]:
    sites = _assessments(record)
    policies = [profile.min_count for profile in record.profiles.values()]
    least = max(policies + [one.min_count for one in sites], default=1)
    scores = {
        "test": merge(one.test for one in sites),
        "server": record.server_scores,
        "validation": merge(one.validation for one in sites),
    }
    found = figures.of_model(task, scores, sites, list(results.values()), least)
    if record.privacy:
        is_tested = record.privacy.estimates and record.status == "completed"
        return privacy.with_scores(found, record.privacy, task) if task and is_tested else found
    if best_round and not sites:
        past = record.rounds[best_round - 1]
        found["metrics"] |= {"validation": past.metrics, "server": past.server_metrics}
    return found


def _assessments(record: Record) -> list[Assessment]:
    """Each site's or, under masks, their sum."""
    if (masking := record.masking) and masking.results:
        return [replace(masking.total or Assessment(0), validation=masking.validation)]
    return [one for _, one in sorted(record.assessments.items())]


def _subgroups(record: Record, task: Task | None, least: int) -> list[dict[str, Any]]:
    return population.subgroups(record.breakdown, task, _assessments(record), least) if task else []


def _population(
    record: Record, task: Task, results: dict[str, SiteResult]
) -> dict[str, Any] | None:
    own = {site: one.characteristics for site, one in results.items()}
    held_out = {s: one.result.characteristics for s, one in record.outside.items() if one.result}
    return population.table_one(record.breakdown, own, _assessments(record), held_out, task)


def _results(record: Record, task: Task | None) -> dict[str, SiteResult]:
    if record.masking or not task:
        return record.masking.results if record.masking else {}
    return {s: SiteResult.of(one, task) for s, one in sorted(record.assessments.items())}


def _masking(record: Record) -> dict[str, Any] | None:
    if not record.config.secure_aggregation:
        return None
    masking = record.masking or Masking(())
    handshake, is_lost = masking.handshake, bool(masking.results) and masking.total is None
    return {
        "roster": (handshake[0].identity.roster or None) if handshake else None,
        "min_cohort": max((one.min_cohort for one in handshake), default=None),
        "cohorts": [{"round": number, "sites": sites} for number, sites in masking.cohorts],
        "void_rounds": masking.void_rounds,
        "test_scores_lost": record.privacy.is_test_lost if record.privacy else is_lost,
    }


def _sites(record: Record, results: dict[str, SiteResult]) -> dict[str, Any]:
    failed = (failure.site for failure in record.failures if failure.site)
    present: dict[str, list[int]] = {}
    for past in record.rounds:
        for name in past.sites:
            present.setdefault(name, []).append(past.number)
    sites = {}
    for name in sorted({*record.expected, *record.profiles, *failed}):
        profile, tested = record.profiles.get(name), record.outside.get(name)
        sites[name] = {
            "held_out": name in record.config.holdout_sites,
            "split": (profile.split or None) if profile else None,
            "split_id": split_id(record, name),
            "train_rows": profile.train_rows if profile else None,
            "train_people": (profile.train_people or None) if profile else None,
            "test_people": (profile.test_people or None) if profile else None,
            **figures.of_site(tested.result if tested else results.get(name)),
            **({"not_compared": "withheld"} if record.privacy and name in record.members else {}),
            "rounds": len(present.get(name, ())),
            "round_spans": _spans(present.get(name, ())),
            **asdict(record.costs.get(name, Cost())),
        }
    return sites


def _spans(numbers: Iterable[int]) -> list[list[int]]:
    """Increasing numbers as unbroken runs `[first, last]`."""
    spans: list[list[int]] = []
    for number in numbers:
        if spans and spans[-1][1] == number - 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    return spans


def _history(record: Record, task: Task | None) -> dict[str, Any]:
    """A list for each figure, with an entry for each round."""
    rounds = record.rounds
    by_site = ("loss", task.basic_metric) if task else ()
    return {
        "metric": task.headline if task else None,
        "round": [past.number for past in rounds],
        "seconds": [past.seconds for past in rounds],
        "train_loss": [past.train_loss for past in rounds],
        "validation": figures.columns([past.metrics for past in rounds], METRICS),
        "server": figures.columns([past.server_metrics for past in rounds], METRICS),
        "sites": {
            name: figures.columns([past.site_metrics.get(name, {}) for past in rounds], by_site)
            for name in sorted(record.profiles)
        },
    }
