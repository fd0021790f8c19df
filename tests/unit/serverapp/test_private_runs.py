"""Whole private runs in one process: what they spend, what leaves, kills, retries and reports."""

import json
import re
from dataclasses import replace
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

from clientapp import handlers
from clientapp.release import NO_RECEIPT
from fedtab.base import codec
from fedtab.data.study import Study
from fedtab.errors import FedtabError, UsageError
from fedtab.privacy.accounting import allowance
from fedtab.protocol.private import Noisy, PrivateAnnounce, PrivateScore, PrivateTrain
from fedtab.report import render
from fedtab.report.wording import verdict
from fedtab.training.config import RunConfig, parse_config
from fedtab.training.continuing import resumed_config
from fedtab.training.design import with_study
from serverapp.sites import Miss
from serverapp.summary import summarise
from tests.e2e.harness import ROOT, write_sites
from tests.masking import NAMES, Killed
from tests.privacy import STUDY, PrivateWire, seed_secrets, study_of
from tests.tables import save

WHOLE = allowance(3, 1e-5)


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    seed_secrets(monkeypatch)


@pytest.fixture
def wire(tmp_path):
    return PrivateWire(tmp_path, secure_aggregation=False)


def wire_with(folder, change, study=STUDY, rows=120, **policy):
    for path in write_sites(folder / "data", NAMES, rows).glob("*/*.csv"):
        save(change(pd.read_csv(path)), path)
    wire = PrivateWire(folder, data=folder / "data", **policy)
    wire.study = study_of(study)
    return wire


def page_of(record):
    summary = json.loads(json.dumps(summarise(record), allow_nan=False))
    page = render(summary)
    assert not re.search(r"\b(None(?!:| was)|nan|inf)\b", page)
    return summary, page


TASKS = {
    "binary": (lambda f: np.where(f.a * f.b > 0, "yes", "no"), 'categories = ["no", "yes"]'),
    "multiclass": (lambda f: (f.a > 0) + (f.b**2 > 0.5) * 2, "categories = [0, 1, 2, 3]"),
    "regression": (lambda f: 50 + 9 * f.a.abs() + 5 * (f.ward == "north"), "bounds = [0, 150]"),
}


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("task", "metric"), [("binary", "auroc"), ("multiclass", "accuracy"), ("regression", "r2")]
)
def test_each_task_learns_what_no_line_can_and_reports_it_within_the_noise(tmp_path, task, metric):
    label, declared = TASKS[task]
    study = STUDY.replace('categories = ["no", "yes"]', declared)
    wire = wire_with(tmp_path, lambda f: f.assign(Label=label(f)), study, 1500)
    record = wire.complete(wire.begin(model="auto", num_server_rounds=None))
    summary, page = page_of(record)
    privacy, (low, high) = summary["privacy"], summary["privacy"]["intervals"][metric]
    assert (summary["task"], privacy["unit"], privacy["colluders"]) == (task, "row", 1)
    assert 0.75 < low <= summary["metrics"]["test"][metric] <= high < low + 0.25
    assert privacy["intervals"].keys() == {"rows", *summary["metrics"]["test"]}
    assert 2.999 < privacy["epsilon_spent"] <= privacy["epsilon"] == 3
    assert {wire.ledger(name).spent for name in NAMES} == {record.privacy.total.cost}
    assert sum(p["share"] for p in privacy["budget"]) == pytest.approx(2, abs=1e-3)
    assert (privacy["warnings"], "Noise range" in page) == ([], True)

    docs = (ROOT / "docs" / "report.md").read_text()
    assert [key for key in (*privacy, *privacy["budget"][0]) if f"`{key}`" not in docs] == []


@pytest.mark.parametrize(
    "other",
    [
        lambda f: f[:0],
        lambda f: f[:1],
        lambda f: f.assign(Label="yes", ward="PLANTED", a=np.inf, b="PLANTED", c=None),
        lambda f: f.assign(PLANTED=f.Label),
    ],
)
def test_replies_differ_by_the_table_only_in_their_noisy_words(tmp_path, monkeypatch, other):
    wire = PrivateWire(tmp_path / "one")
    wire.complete(wire.begin())
    seed_secrets(monkeypatch)
    again = wire_with(tmp_path / "other", other)

    def without_words(reply):
        is_noisy = isinstance(reply, Noisy)
        return codec.encode(replace(reply, words=reply.words * 0) if is_noisy else reply)

    for site, request, reply in wire.log:
        answer, receipt = handlers.respond(again.sites[site], request)
        assert (without_words(answer), receipt) == (without_words(reply), NO_RECEIPT)
    assert again.ledger().spent == wire.ledger().spent


def test_tables_without_a_row_give_a_warning_first_and_a_report(tmp_path):
    wire = wire_with(tmp_path, lambda f: f[:0])
    summary, page = page_of(wire.complete(wire.begin(model="auto")))
    (warning,) = summary["privacy"]["warnings"]
    assert "are few for epsilon=3" in warning
    assert [line[:9] for line in wire.told if re.match("warning|Training", line)] == [
        *("warning: ", "Training:")
    ]
    assert warning in page


def test_the_seed_has_no_say_in_the_noise(wire):
    first, second = (wire.complete(wire.begin()).privacy for _ in range(2))
    assert first.count != second.count
    assert wire.ledger().spent == 2 * first.total.cost


def test_a_run_that_one_site_cannot_afford_costs_no_site_anything(wire):
    site = wire.sites["c"]
    wire.sites["c"] = replace(site, policy=replace(site.policy, epsilon_budget=4))
    wire.complete(wire.begin())
    before = [wire.ledger(name) for name in NAMES]
    with pytest.raises(FedtabError, match=r'"c".* allows one run with epsilon=2\.386 ') as refusal:
        wire.begin()
    assert [wire.ledger(name) for name in NAMES] == before
    wire.complete(wire.begin(epsilon=float(re.search(r"epsilon=(\S+)", str(refusal.value))[1])))
    assert 0.999 < wire.ledger("c").spent / allowance(4, 1e-5) <= 1


@pytest.mark.parametrize("masked", [True, False])
def test_a_kill_after_any_reply_resumes_bit_for_bit_and_is_charged_once(
    tmp_path, monkeypatch, masked
):
    def wire_in(name):
        seed_secrets(monkeypatch)
        return PrivateWire(tmp_path / name, "abc", secure_aggregation=False, epsilon_budget=3)

    config, unbroken = {"secure_aggregation": masked, "num_server_rounds": 2}, wire_in("whole")
    wanted = unbroken.complete(unbroken.begin(**config)).privacy
    for last in range(4, 4 + len(unbroken.noisy()), 2):
        wire = wire_in(str(last))

        def kill(*_, wire=wire, last=last):
            if len(wire.log) == last:
                raise Killed

        wire.trouble = kill
        with pytest.raises(Killed):
            wire.complete(wire.begin(**config))
        assert codec.encode(wire.resume().privacy) == codec.encode(wanted)
        assert {wire.ledger(name).spent for name in "abc"} == {wanted.total.cost}


def test_retries_are_charged_and_take_the_last_rounds(wire):
    def lose(site, request):
        if site == "d" and isinstance(request, PrivateTrain):
            return Miss("the message was lost", final=True)
        return None

    wire.trouble = lose
    record = wire.complete(wire.begin())
    summary, page = page_of(record)
    retries = len(summary["secure_aggregation"]["void_rounds"])
    assert summary["rounds"] == 5 - retries > 0
    assert "retries took the budget" in summary["privacy"]["warnings"][-1]
    assert "Retries" in page
    assert wire.ledger("d").spent <= wire.ledger("a").spent == record.privacy.total.cost <= WHOLE


def test_without_masks_a_missing_site_costs_no_retry(wire):
    record = wire.complete(wire.begin(secure_aggregation=False, site_dropout=0.2))
    assert min(len(one.sites) for one in record.rounds) < 4
    assert (len(record.rounds), "retries" in record.privacy.spent) == (5, False)
    assert summarise(record)["privacy"]["colluders"] is None


def test_a_lost_test_is_not_bought_again_but_a_resume_gets_it(wire):
    def lose(site, request):
        is_test = isinstance(request, PrivateScore) and request.query.is_test
        return Miss("it went offline", final=True) if is_test and site == "d" else None

    wire.trouble = lose
    summary, _ = page_of(wire.complete(wire.begin()))
    assert summary["secure_aggregation"]["test_scores_lost"]
    assert (summary["headline"], "resume" in " ".join(verdict(summary)).lower()) == (None, True)
    wire.trouble = lambda *_: None
    assert wire.resume().privacy.estimates
    assert wire.ledger().spent <= WHOLE
    assert not list(wire.folder.glob("*/secrets/*.journal"))


def test_a_site_that_lost_its_secret_goes_on_within_the_same_epsilon(wire):
    def kill(site, request):
        if isinstance(request, PrivateTrain) and request.exchange.number == 4:
            raise Killed

    wire.trouble = kill
    with pytest.raises(Killed):
        wire.complete(wire.begin())
    wire.trouble = lambda *_: None
    next(wire.sites["b"].state.glob("secrets/*.journal")).unlink()
    record = wire.resume()
    assert (len(record.rounds), bool(record.privacy.estimates)) == (4, True)
    assert max(wire.ledger(name).spent for name in NAMES) <= WHOLE


def test_a_run_may_fail_at_any_stage_and_says_what_it_spent(wire):
    stages = []
    wire.trouble = lambda *_: stages.append(wire.checkpoints.load()) if wire.noisy() else None
    wire.complete(wire.begin(num_server_rounds=1))
    spent = [page_of(replace(one, status="failed", error="x"))[0]["privacy"] for one in stages[::4]]
    assert [len(one["budget"]) for one in spent][:5] == [1, 2, 3, 4, 5]
    with ZipFile(wire.folder / "checkpoint.zip") as archive:
        assert archive.read("format_version") == b"3"


def test_people_are_counted_and_named_as_the_unit(tmp_path):
    wire = wire_with(tmp_path, lambda f: f.assign(who=f.index // 6), f'person = "who"\n{STUDY}')
    summary, page = page_of(wire.complete(wire.begin(epsilon=100)))
    assert (summary["privacy"]["unit"], summary["privacy"]["person"]) == ("person", "who")
    count = summary["privacy"]["count"]["value"] + summary["headline"]["rows"]
    assert count == pytest.approx(80, abs=4)
    assert "all the rows of one “who”" in page
    with pytest.raises(UsageError, match="epsilon must protect people"):
        wire.begin(group_column="ward")


def test_a_user_s_own_model_trains_or_is_refused_before_any_site_is_asked(wire):
    with pytest.raises(FedtabError, match="mixes rows"):
        wire.begin(model="tests.networks:normalised")
    assert wire.log == []
    run = wire.begin(model="tests.networks:unbuilt", epsilon=50, num_server_rounds=30)
    assert wire.complete(run).privacy.estimates["auroc"].value > 0.85


def test_a_drafted_study_and_a_column_that_is_read_wrongly_are_warned_of(tmp_path):
    study = f"drawn-from-rows = true\n{STUDY}"
    wire = wire_with(tmp_path, lambda f: f.assign(ward=f.ward.str[0]), study)
    drafted, column = wire.begin(epsilon=100).record.privacy.warnings
    assert "drafted from rows" in drafted
    assert 'column "ward" is missing or not among its categories' in column


@pytest.mark.parametrize(
    ("study", "reason"),
    [
        (Study(), "--write-study"),
        (study_of(STUDY.replace("a = { bounds = [-4, 4] }", "a = {}")), 'bounds, for "a"'),
        (study_of(STUDY.replace('"no", ', "")), "only one class"),
    ],
)
def test_a_study_must_declare_all_that_rows_would_otherwise_tell(wire, study, reason):
    wire.study = study
    with pytest.raises(UsageError, match=reason):
        wire.begin()
    assert not any(isinstance(request, PrivateAnnounce) for _, request, _ in wire.log)


@pytest.mark.parametrize(
    "setting", [{"strategy": "fedadam"}, {"local-epochs": 2}, {"batch-size": 8}, {"patience": 3}]
)
def test_settings_that_a_private_round_has_no_use_for_are_refused_by_name(setting):
    with pytest.raises(UsageError, match=f"epsilon doesn't work with {next(iter(setting))}"):
        parse_config({"epsilon": 1, **setting})


def test_no_setting_seems_to_protect_or_undoes_the_protection():
    with pytest.raises(UsageError, match="delta does nothing"):
        with_study(RunConfig(delta=1e-6), Study(), ())
    for change in ({"epsilon": "none"}, {"epsilon": 2}, {"num-server-rounds": 9}):
        with pytest.raises(UsageError, match=next(iter(change))):
            resumed_config(RunConfig(epsilon=1), change, True)
