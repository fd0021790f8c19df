"""Runs with `init-from`, in one process."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss

from deploy.cli.compare import compared
from fedtab.data.new_rows import RowReader
from fedtab.data.study import Study
from fedtab.errors import FedtabError, UsageError
from fedtab.networks.blend import Blend
from fedtab.protocol.messages import MaskedFinish
from fedtab.report import render
from fedtab.report.wording import verdict
from fedtab.tasks.labelled import labelled_rows
from fedtab.training import learning
from fedtab.training.config import RunConfig
from fedtab.training.continuing import inherited_config
from serverapp.storage.checkpoint import Checkpoints
from serverapp.summary import summarise
from tests import cohorts
from tests.cohorts import SURVIVAL, Cohorts
from tests.e2e.harness import ROOT, write_sites
from tests.masking import Wire
from tests.privacy import study_of
from tests.tables import save

QUICK = {"num_server_rounds": 2}


def rows(count, seed):
    """`noise` names each row."""
    frame = cohorts.binary(count, seed)
    return frame.assign(noise=np.random.default_rng(seed).normal(size=count).round(6))


def put(sites, **frames):
    for name, frame in frames.items():
        save(frame, sites.folder / "data" / "client_data" / f"{name}.csv")


def sides(sites, record, site="a", column="noise"):
    """The values of a column in the training, the validation and the test rows."""
    splits = sites.sites[site].table().split(record.job.table, record.job.schema)
    frame = pd.read_csv(sites.sites[site].data)
    return [
        set(frame[column][one.places]) for one in (splits.train, splits.validation, splits.test)
    ]


def outputs(record, model, path):
    x = labelled_rows(path, RowReader(record.job.schema)).x
    return Blend(record.job).predict(model, x)


@pytest.fixture
def trained(tmp_path):
    sites = Cohorts(tmp_path, rows(300, 0), rows(300, 1))
    sites.summary(**QUICK)
    return sites, sites.record


@pytest.mark.parametrize("change", ["appended", "shuffled", "thinned", "relabelled", "widened"])
def test_no_row_that_a_model_has_seen_tests_it(trained, change):
    sites, first = trained
    train, validation, test = sides(sites, first)
    old, new = rows(300, 0), rows(200, 7)
    old = {"thinned": old[100:], "relabelled": old.assign(Label=1 - old.Label)}.get(change, old)
    both = pd.concat([old, new])
    both = both if change == "appended" else both.sample(frac=1, random_state=0)
    put(sites, a=both)
    if change == "widened":
        put(sites, a=both.assign(ward=np.arange(len(both)) % 3), b=rows(300, 1).assign(ward=1))
    summary = sites.summary(earlier=first, seed=5, **QUICK)
    now = sides(sites, sites.record)
    assert not now[2] & (train | validation) and not now[1] & train
    assert len(now[2] & set(new.noise)) >= 20 and sum(map(len, now)) == len(both)
    assert change == "relabelled" or test & set(old.noise) <= now[2]
    assert bool(summary["retraining"]["warnings"]) == (change == "thinned")


def test_nor_does_a_row_from_two_runs_ago(trained):
    sites, first = trained
    seen = set.union(*sides(sites, first)[:2])
    put(sites, a=rows(300, 2))
    sites.summary(earlier=first, **QUICK)
    seen |= set.union(*sides(sites, second := sites.record)[:2])
    put(sites, a=pd.concat([rows(300, 3), rows(300, 2), rows(300, 0)]))
    summary = sites.summary(earlier=second, **QUICK)
    assert not sides(sites, sites.record)[2] & seen
    assert summary["retraining"]["sites"]["a"] == {"seen": 600, "new": 300, "lost": 0}


def test_nor_a_new_visit_of_a_person_whom_it_has_seen(tmp_path):
    def visits(seed, people):
        return rows(600, seed).assign(patient=[f"P{n}" for n in np.resize(people, 600)])

    sites = Cohorts(tmp_path, visits(0, range(200)))
    sites.summary(group_column="patient", **QUICK)
    seen = set.union(*sides(sites, first := sites.record, column="patient")[:2])
    put(sites, a=visits(1, range(100, 300)))
    sites.summary(earlier=first, group_column="patient", **QUICK)
    train, validation, test = sides(sites, sites.record, column="patient")
    assert len(test) > 30 and not test & (seen | train | validation)


def test_equal_rows_are_counted_so_that_a_table_of_few_kinds_keeps_its_test(tmp_path):
    sites = Cohorts(tmp_path, rows(400, 0)[["sex", "Label"]])
    before = sites.summary(**QUICK)["sites"]["a"]["test_rows"]
    put(sites, a=pd.concat([rows(400, 0), rows(400, 1)])[["sex", "Label"]])
    summary = sites.summary(earlier=sites.record, **QUICK)
    assert summary["sites"]["a"]["test_rows"] == 2 * before


def test_marked_test_rows_that_it_has_seen_are_left_out_and_counted(trained):
    sites, first = trained
    test = sides(sites, first)[2]
    put(sites, a=pd.concat([rows(300, 0).assign(Split="test"), rows(99, 4).assign(Split="train")]))
    summary = sites.summary(earlier=first, **QUICK)
    assert sides(sites, sites.record)[2] == test
    left_out = summary["data"]["rows_left_out"]["a"]
    assert left_out == {"the earlier model has seen it": 300 - len(test)}


def test_a_few_new_people_wait_since_two_runs_would_differ_by_just_them(trained):
    sites, first = trained
    put(sites, a=pd.concat([rows(300, 0), rows(2, 9)]))
    summary = sites.summary(earlier=first, **QUICK)
    assert summary["data"]["rows_left_out"] == {"a": {"too few new people": 2}}


def test_a_site_that_has_lost_its_record_says_so_unless_its_file_is_the_same(trained):
    sites, first = trained
    for name in "ab":
        shutil.rmtree(sites.folder / name / "kept")
    put(sites, a=rows(400, 0))
    summary = sites.summary(earlier=first, **QUICK)
    (warning,) = summary["retraining"]["warnings"]
    assert (
        warning.startswith('site "a": there is no record') and f"warning: {warning}" in sites.told
    )
    said = " ".join(verdict(summary))
    assert "never saw" not in said and "may have trained on some" in said


def test_a_run_of_the_first_release_can_be_retrained(tmp_path):
    stored = ROOT / "tests" / "stored" / "format-1"
    write_sites(tmp_path / "data", ["north", "south"], seed=3)
    earlier = Checkpoints(stored / "runs" / "binary").load()
    wire = Wire(tmp_path, data=tmp_path / "data", secure_aggregation=False)
    wire.config, _ = inherited_config(earlier.config, Study(), Study(), {"num-server-rounds": 2})
    run = wire.begin(earlier)
    path = stored / "runs" / "binary" / "rows.csv"
    start = outputs(run.record, learning.scored(run.record.learning), path)
    assert_allclose(start[:, 1], pd.read_csv(path).p_yes, atol=1e-4)
    assert summarise(wire.complete(run))["retraining"]["earlier"]["rows"] > 0


@pytest.mark.parametrize(
    ("model", "task"),
    [
        ("auto", "binary"),
        ("mlp", "binary"),
        pytest.param("linear", "regression", marks=pytest.mark.thorough),
        pytest.param("trees", "regression", marks=pytest.mark.thorough),
        pytest.param("auto", "survival", marks=pytest.mark.thorough),
    ],
)
def test_the_start_predicts_what_the_earlier_model_did_despite_new_inputs(tmp_path, model, task):
    def table(seed, is_later=False):
        frame = (cohorts.survival if task == "survival" else cohorts.binary)(500, seed)
        if task == "regression":
            frame["Label"] = frame.age * (1 + is_later) + frame.noise
        if is_later:
            frame.loc[::9, "sex"], frame.loc[::7, "age"] = "d", np.nan
            frame.insert(0, "dose", np.random.default_rng(seed).gamma(2, size=500).round(3))
            frame.insert(0, "ward", np.resize(["east", "west"], 500))
        return frame

    config = {"model": model, "learning_rate": None, "num_server_rounds": 6}
    config |= SURVIVAL if task == "survival" else {}
    sites = Cohorts(tmp_path, table(0), table(1))
    sites.summary(**config)
    first = sites.record
    put(sites, a=table(2, True), b=table(3, True))
    record, path = sites.begin(first, **config).record, sites.sites["a"].data
    assert_allclose(
        outputs(record, learning.scored(record.learning), path),
        outputs(first, learning.chosen(first.learning), path),
        atol=1e-5,
    )
    assert "New columns are added to the model: “ward” and “dose”." in sites.told
    assert "New categories get inputs of their own: “d” in “sex”." in sites.told


@pytest.mark.parametrize("model", ["trees", pytest.param("auto", marks=pytest.mark.thorough)])
def test_a_new_class_and_a_new_column_are_learnt(tmp_path, model):
    def later(seed):
        frame = rows(600, seed).assign(marker=np.random.default_rng(seed + 9).random(600).round(3))
        return frame.assign(Label=np.where(frame.marker > 0.7, 2, frame.Label))

    config = {"model": model, "learning_rate": None, "num_server_rounds": 15}
    sites = Cohorts(tmp_path, rows(400, 0), rows(400, 1))
    sites.summary(**config)
    put(sites, a=later(2), b=later(3))
    summary = sites.summary(earlier=sites.record, **config)
    assert (summary["task"], summary["classes"]) == ("multiclass", ["0", "1", "2"])
    assert summary["quality"]["classes"]["2"]["recall"] > 0.9
    before = summary["retraining"]["earlier"]["metrics"]["accuracy"]
    assert before < 0.7 < summary["metrics"]["test"]["accuracy"]
    assert "New classes are added to the model: “2”." in render(summary)


def test_a_users_model_keeps_its_shape_and_says_so(tmp_path):
    config = QUICK | {"model": "tests.networks:unbuilt"}
    sites = Cohorts(tmp_path, rows(300, 0))
    sites.summary(**config)
    first, later = sites.record, rows(300, 1)
    put(sites, a=later.assign(dose=later.index % 7, Label=np.where(later.age > 80, 2, later.Label)))
    summary = sites.summary(earlier=first, **config)
    assert sites.record.job.schema.features == first.job.schema.features
    assert summary["classes"] == ["0", "1"] and "dose" in summary["data"]["columns_left_out"]
    assert "New classes are left out, since your own model keeps its shape: “2”." in sites.told


@pytest.mark.parametrize("masked", [False, True])
def test_the_earlier_model_is_scored_on_the_very_test_rows(tmp_path, masked):
    sites = Cohorts(tmp_path, *(rows(300, n) for n in range(3)), secure_aggregation=masked)
    config = QUICK | {"secure_aggregation": masked}
    sites.summary(**config)
    first, frames = sites.record, {name: rows(500, n + 5) for n, name in enumerate("abc")}
    put(sites, **frames)
    summary = sites.summary(earlier=first, **config)
    tested = [f[f.noise.isin(sides(sites, sites.record, s)[2])] for s, f in frames.items()]
    save(tested := pd.concat(tested), tmp_path / "tested.csv")
    expected = outputs(first, learning.chosen(first.learning), tmp_path / "tested.csv")
    found = summary["retraining"]["earlier"]
    assert found["rows"] == len(tested) == summary["headline"]["rows"]
    assert found["metrics"]["loss"] == pytest.approx(log_loss(tested.Label, expected), abs=1e-5)
    if masked:  # A longer run has another model, whose test could go to another cohort.
        before = learning.chosen(sites.record.learning).round
        sites.resume(num_server_rounds=8)
        last = [request for _, request, _ in sites.log if isinstance(request, MaskedFinish)][-1]
        assert (last.request.earlier is None) == (last.request.chosen.round != before)


def test_a_retraining_resumes_bit_for_bit(trained):
    sites, first = trained
    put(sites, a=rows(400, 5))
    whole = sites.summary(earlier=first, num_server_rounds=5)
    sites.summary(earlier=first, num_server_rounds=3)
    resumed = summarise(sites.resume(num_server_rounds=5))
    assert (resumed["metrics"], resumed["retraining"]) == (whole["metrics"], whole["retraining"])


def test_only_columns_that_changed_have_drifted(tmp_path):
    sites = Cohorts(tmp_path, rows(1500, 0), rows(1500, 1))
    sites.summary(**QUICK)
    first = sites.record

    def drift(a, b):
        put(sites, a=a, b=b)
        found = sites.begin(first).record.retraining.drift
        return {(one.column, one.measure, one.site) for one in found}

    for seed in range(2, 12, 2):
        assert not drift(rows(1500, seed), rows(1500, seed + 1))
    a, b = rows(1500, 2), rows(1500, 3)
    assert drift(a.assign(age=a.age + 9), b.assign(age=b.age + 9)) == {("age", "mean", None)}
    assert (
        drift(a.assign(age=a.age + 5), b.assign(age=b.age - 5))
        <= {("age", "mean", site) for site in "ab"}
        != set()
    )
    assert drift(a.assign(noise=a.noise * 4), b) == {("noise", "spread", None)}
    assert drift(a.assign(sex="f"), b) == {("sex", "share", None)}
    assert drift(a.assign(noise=np.nan), b.assign(noise=np.nan)) == {("noise", "missing", None)}
    assert drift(a.assign(Label=(a.age > 40) * 1), b) == {("Label", "share", None)}


def test_runs_compare_without_a_warning_just_if_their_test_rows_are_the_same(trained):
    sites, first = trained

    def warnings(**config):
        return compared({"old": summarise(first), "new": sites.summary(**config)})["warnings"]

    assert warnings(num_server_rounds=3) == []
    assert "may differ" in warnings(seed=1, **QUICK)[0]
    put(sites, a=rows(300, 0)[::-1])
    assert warnings(earlier=first, **QUICK) == []
    put(sites, a=rows(500, 3))
    assert '"new" differ at site "a"' in warnings(**QUICK)[0]


@pytest.mark.parametrize(
    ("frame", "config", "reason"),
    [
        (rows(300, 2).drop(columns="age"), {}, 'the earlier model needs column "age"'),
        (rows(300, 2), {"categorical_columns": ("age",)}, '"age" was a number .* a category now'),
        (rows(300, 2), {"holdout_sites": ("b",)}, 'site "b", whose rows trained the earlier'),
        (rows(300, 2), {"task": "regression"}, "the earlier model's task is binary"),
    ],
)
def test_what_the_earlier_model_cant_take_is_refused_before_a_round(trained, frame, config, reason):
    sites, first = trained
    put(sites, a=pd.concat([frame] * 3))
    with pytest.raises(FedtabError, match=reason):
        sites.begin(first, **config)


def test_a_pinned_study_allows_it_only_by_the_sites_word(tmp_path):
    study = 'label = "Label"\n'
    sites = Cohorts(tmp_path, rows(300, 0), study=study)
    sites.sites = {
        name: replace(site, policy=replace(site.policy, study=study_of(study).digest))
        for name, site in sites.sites.items()
    }
    sites.summary(**QUICK)
    with pytest.raises(FedtabError, match="set retraining = true"):
        sites.begin(sites.record)


def test_settings_are_inherited_but_for_places_and_those_of_the_model_stay():
    before = RunConfig(
        "died", seed=3, secure_aggregation=True, threshold=0.2, out="x", sites=("a",)
    )

    def config(before=before, **overrides):
        given = {key.replace("_", "-"): value for key, value in overrides.items()}
        return inherited_config(before, Study(), Study(), given | {"init-from": "x"})[0]

    assert config(target_precision=0.8) == RunConfig(
        "died", seed=3, secure_aggregation=True, target_precision=0.8, init_from="x"
    )
    with pytest.raises(UsageError, match="changes model from 'auto' to 'mlp'"):
        config(model="mlp")
    with pytest.raises(UsageError, match="epsilon doesn't work with init-from"):
        config(epsilon=1)
    with pytest.raises(UsageError, match="a run under epsilon"):
        config(RunConfig(epsilon=1.0))


def test_what_a_site_keeps_holds_no_cell(tmp_path):
    sites = Cohorts(tmp_path, rows(300, 0).assign(sex=np.resize(["zebra", "okapi"], 300)))
    for _ in range(2):
        sites.summary(**QUICK)
    (kept,) = (tmp_path / "a" / "kept" / "seen-rows").glob("*.zip")
    assert b"zebra" not in kept.read_bytes() and kept.stat().st_mode & 0o077 == 0
