import json
import re
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

from fedtab.data.profile import ColumnProfile, Numbers, Profile, Recall
from fedtab.protocol.masking import Announcement, Masked
from fedtab.protocol.messages import Receipt
from fedtab.protocol.private import Noisy
from fedtab.protocol.rounds import Assessment, SiteResult, Update, Validated
from fedtab.protocol.trees import TreeUpdate
from fedtab.report import render
from fedtab.report.wording import verdict
from fedtab.scoring.comparison import Comparison
from fedtab.scoring.scores import Scores
from fedtab.tables import Cells
from fedtab.trees.forest import Trees
from serverapp.record import Round
from serverapp.summary import summarise
from tests.records import predictions, record_for, schema_for, score

SCHEMAS = {
    "binary": schema_for(),
    "rare": schema_for(counts=(92, 8)),
    "multiclass": schema_for("abcd"),
    "many classes": schema_for([f"class {index}" for index in range(60)]),
    "regression": schema_for(()),
}


def through_json(record):
    """The summary as `fedtab report` reads it back, and its page."""
    summary = summarise(record)
    stored = json.loads(json.dumps(summary, allow_nan=False))
    assert stored == summary
    page = render(stored)
    assert not re.search(r"\b(None|nan|inf)\b", page)
    return stored, page


@pytest.mark.parametrize("kind", SCHEMAS)
def test_a_completed_run_has_every_section_and_beats_its_baseline(kind):
    summary, page = through_json(record_for(SCHEMAS[kind]))
    assert (summary["format_version"], summary["status"]) == (1, "completed")
    assert summary["failures"] == [
        {"site": "west", "round": 2, "reason": "its worker ran out of memory"}
    ]
    assert summary["sites"]["west"]["round_spans"] == [[1, 1], [3, 6]]
    headline = summary["headline"]
    assert (headline["value"] < headline["baseline"]) == (kind == "regression")
    sections = re.findall(r'<section id="(\w+)"', page)
    assert sections == ["joining", "quality", "training", "data", "operations", "record"]


@pytest.mark.parametrize("kind", ["rare", "regression"])
def test_a_run_may_fail_at_any_stage(kind):
    record = replace(record_for(SCHEMAS[kind]), status="failed", error="the disk is full")
    unscored = [Round(1, 0.1, ("north",), float("nan"))]
    for undone in (
        {},
        {"assessments": {}},
        {"rounds": unscored, "learning": replace(record.learning, best=None)},
        {"rounds": []},
        {"job": None, "learning": None},
        {"profiles": {}, "costs": {}},
        {"expected": (), "failures": []},
    ):
        record = replace(record, **undone)
        summary, page = through_json(record)
        assert summary["status"] == "failed"
        assert "the disk is full" in page
        assert "the disk is full" in verdict(summary)[0]
        assert ("Model updates" in page) == bool(record.rounds)
    assert "interrupted" in summarise(replace(record, status="running", error=""))["error"]


def test_without_test_rows_the_headline_says_what_it_rests_on():
    record = record_for(schema_for(), rounds=1)
    record.assessments = {
        site: Assessment(5, validation=one.validation, not_compared="few rows")
        for site, one in record.assessments.items()
    }
    summary, _ = through_json(record)
    assert summary["metrics"]["test"] == {}
    assert "validation rows that it was chosen on" in verdict(summary)[0]
    record.assessments = {"north": Assessment(5, not_compared="few rows")}
    assert "quality is unknown" in verdict(through_json(record)[0])[0]


def test_the_verdict_admits_when_joining_or_the_model_did_not_help():
    schema, y = schema_for(), np.arange(20) % 2
    record = record_for(schema, ("a", "b", "c", "d\x1b[2J"), rounds=1)
    coin = score(schema, y, np.tile([0.6, 0.4], (20, 1)))
    record.assessments = {
        site: Assessment(5, coin, None, Comparison("accuracy", 0.5, 0.5, low, low + 0.2))
        for site, low in (("a", 0.1), ("b", -0.3), ("c", -0.1))
    }
    assert verdict(through_json(record)[0]) == [
        "The model is right on 50.0% of 60 test rows that it never saw in training (95% interval "
        "37.7% to 62.3%). Always giving the commonest answer would score 50.0%. The model is no "
        "better than guessing.",
        "Joining helped “a”. Joining did not help “b”: training alone did better. For “c”, there "
        "are too few test rows to tell. There is no comparison for “d\\x1b[2J”.",
    ]


def test_no_figure_rests_on_fewer_rows_than_the_strictest_policy():
    schema, y = schema_for(), np.array([0] * 40 + [1] * 6)
    record = record_for(schema, ("lax", "strict"), rounds=1)
    scores = score(schema, y, predictions(schema, y, np.random.default_rng(0)))
    record.assessments = {"lax": Assessment(5, scores), "strict": Assessment(13, scores)}
    summary, _ = through_json(record)
    assert "auroc" in summary["sites"]["lax"]["metrics"]
    assert summary["sites"]["strict"]["metrics"].keys() == {"loss", "accuracy"}
    assert list(summary["quality"]["classes"]) == ["no"]
    assert {true for true, _, _ in summary["quality"]["confusion"]} == {0}
    assert "roc" not in summary["quality"]


@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_the_curves_enclose_the_reported_areas(kind):
    summary = summarise(record_for(SCHEMAS[kind], rows=2000, rounds=1))
    quality, test = summary["quality"], summary["metrics"]["test"]
    roc, precise, groups = quality["roc"], quality["precision_recall"], quality["calibration"]
    area = np.trapezoid(roc["recall"], roc["false_positive_rate"])
    assert area == pytest.approx(test["auroc"], abs=0.002)
    assert np.mean(precise["precision"][1:]) == pytest.approx(test["auprc"], abs=0.01)
    assert sum(groups["rows"]) == 6000
    gaps = np.abs(np.subtract(groups["predicted"], groups["observed"]))
    assert np.average(gaps, weights=groups["rows"]) < 0.03


def test_the_column_in_another_unit_differs_most():
    record = record_for(schema_for())
    west = record.profiles["west"]
    grams = ColumnProfile("WEIGHT", parts={"value": Numbers(800, 9000, 800 * 2000**2)})
    record.profiles["west"] = replace(west, columns=(*west.columns[:2], grams))
    first = summarise(record)["data"]["differences"][0]
    assert (first["column"], first["sites"]["west"]) == ("weight", 9000)


def test_every_field_that_a_site_sends_is_on_the_list_of_what_left():
    """If this fails, tell of the new field in serverapp/summary/disclosure.py, and add it here."""
    told = {
        Cells: "numbers dates words infinite first_odd_line",
        Numbers: "count mean sum_of_squares remainder zeros sketch rows_per_point",
        ColumnProfile: "name cells missing distinct whole parts counts reveals_label is_copy "
        "is_identifier declared far_off is_padded unit date_order marker warning",
        Profile: "train_rows label columns header spellings validation_rows test_rows left_out "
        "warnings remarks min_count min_batch person train_people test_people "
        "people_across_splits style outcomes split recall",
        Recall: "seen new lost same_test forgotten",
        Update: "validation weights rows train_loss second_moment gradient prototypes trees",
        TreeUpdate: "trial_losses shortfall leaf_sums offset_sums proposed",
        Trees: "parents inputs edges",
        Scores: "rows loss classes confusion histogram errors spread",
        Assessment: "min_count test validation comparison not_compared unknown_labels importance "
        "by_prediction by_error gains subgroups characteristics parts earlier",
        Validated: "result assessment warnings",
        Masked: "exchange words trained result next_number scored has_leaf_sums proposed",
        SiteResult: "test_rows metrics comparison not_compared unknown_labels estimates gains "
        "characteristics",
        Announcement: "name identity key min_cohort colluders signature",
        Noisy: "exchange words next_number masked",
        Receipt: "seconds peak_memory fingerprint",
    }
    for message, names in told.items():
        assert {field.name for field in fields(message)} <= set(names.split()), message


def test_the_docs_name_every_key():
    docs = (Path(__file__).parents[3] / "docs" / "report.md").read_text()
    for kind in ("binary", "regression"):
        summary = summarise(record_for(SCHEMAS[kind], rounds=1))
        parts = [summary[name] for name in ("headline", "history", "quality", "data")]
        keys = {key for part in (summary, summary["sites"]["west"], *parts) for key in part}
        assert {key for key in keys if f"`{key}`" not in docs} == set()


def test_the_pages_settings_are_as_written_and_hold_no_path():
    summary = summarise(record_for(SCHEMAS["binary"], rounds=1))
    summary["config"] |= dict.fromkeys(("out", "init-from", "study", "server-data"), "/secret")
    summary["config"]["ignore-columns"] = "Score v2.0"
    assert "/secret" not in (page := render(summary)) and "Score v2.0" in page
