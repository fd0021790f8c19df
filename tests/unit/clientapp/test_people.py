"""Identifiers stay at the site, a person's rows stay together, and min-count counts people."""

import json
import re
import uuid

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clientapp.release.min_count import grouped, scorable
from deploy.runs.splitting import assign_sites
from fedtab.base import codec
from fedtab.errors import FedtabError
from fedtab.protocol.policy import Policy
from fedtab.scoring.comparison import compare_accuracy, compare_auprc, compare_rmse
from fedtab.tables.reading import read
from fedtab.tasks import task_of
from fedtab.tasks.task import Scoring
from fedtab.training.config import RunConfig
from tests.tables import Sites, patients, save, visits

RANDOM = np.random.default_rng(0)


def drawn(low, high, count=250):
    return (low + RANDOM.choice(high - low, count, replace=False)).tolist()


IDENTIFIERS = {
    "counted": list(range(1, 251)),
    "counted from 1001": list(range(1001, 1251)),
    "every fourth or so": sorted(drawn(1, 1000)),
    "six digits": drawn(10**5, 10**6),
    "accounts": drawn(10**9, 10**10),
    "cards": drawn(4 * 10**15, 5 * 10**15),
    "padded": [f"{n:07}" for n in drawn(0, 10**6)],
    "prefixed": [f"P{n:03}" for n in range(250)],
    "phones": [f"+41 79 {n // 10**4} {n % 10**4:04}" for n in drawn(10**6, 10**7)],
    "bare phones": [f"+4179{n}" for n in drawn(10**6, 10**7)],
    "uuids": [str(uuid.UUID(bytes=RANDOM.bytes(16))) for _ in range(250)],
    "addresses": [
        f"{a}.{b}@example.org" for a in "abcdefghij" for b in "abcdefghijklmnopqrstuvwxy"
    ],
    "words": [f"{a}aa {b}bb" for a in "abcdefghij" for b in "abcdefghijklmnopqrstuvwxy"],
}


def sent(sites):
    profile = sites.profiles["a"]
    parts = [part for c in (profile.label, *profile.columns) for part in c.parts.values()]
    return json.dumps([codec.to_plain(profile), [part.points.tolist() for part in parts]])


def people_of(splits):
    return [set(rows.people.tolist()) for rows in (splits.train, splits.validation, splits.test)]


@pytest.mark.parametrize("kind", IDENTIFIERS)
@pytest.mark.parametrize("rows", [1, 8])
def test_an_identifier_under_any_name_is_no_feature_and_tells_nothing(tmp_path, kind, rows):
    frame = visits(rows=rows, ids=IDENTIFIERS[kind], name="col7").sample(frac=1, random_state=0)
    sites = Sites(tmp_path, frame)
    column = sites.profiles["a"].columns[0]
    assert (column.name, column.parts, column.counts) == ("col7", {}, {})
    assert "col7" not in sites.schema().groups
    assert ('"col7" looks like an identifier and repeats' in sites.warnings()) == (rows > 1)
    if rows > 1:
        assert sum(map(len, people_of(sites.splits("a")))) == 250


@pytest.mark.parametrize("name", ["subject#", "Patient No", "caseid", "MRN", "id"])
def test_a_few_people_with_many_rows_are_known_by_the_columns_name(tmp_path, name):
    frame = visits(14, 140, ids=list(range(1, 15)), name=name)
    sites = Sites(tmp_path, frame.assign(Label=frame.pop("pulse")))
    assert [len(people) for people in people_of(sites.splits("a"))] == [9, 0, 5]
    assert "too few people to set min-count of them aside" in sites.warnings()


def test_a_second_identifier_goes_too_but_a_persons_traits_stay(tmp_path):
    frame = visits()
    each = {
        "ref": RANDOM.permutation(250),
        "tel": drawn(10**9, 10**10),
        "income": RANDOM.lognormal(10.5, 0.5, 250).round(),
        "age": RANDOM.integers(18, 90, 250),
    }
    frame = frame.assign(**{name: np.repeat(values, 8) for name, values in each.items()})
    assert set(Sites(tmp_path, frame).schema().left_out) == {"record", "ref", "tel"}


@pytest.mark.parametrize("rows", [60, 1000])
@pytest.mark.parametrize("seed", range(3))
def test_quantities_and_categories_are_not_taken_for_identifiers(tmp_path, rows, seed):
    random = np.random.default_rng(seed)
    age, town = random.integers(18, 90, rows), random.integers(30, size=rows)
    price = random.integers(10**5, 10**6, rows)
    frame = pd.DataFrame(
        {
            "age": age,
            "born": 2020 - age,
            "band": age // 10,
            "year": 1961 + np.arange(rows) % 60,
            "dose": np.arange(rows) * 5,
            "salary": random.integers(30_000, 99_999, rows),
            "revenue": random.lognormal(16, 2, rows).round(),
            "rounded": random.integers(200, 999, rows) * 1000,
            "price": price,
            "stamp": random.integers(1.6e9, 1.7e9, rows),
            "day": 20200100 + random.integers(12, size=rows) * 100 + random.integers(1, 29, rows),
            "town": town,
            "town name": [f"town {chr(97 + n % 26)}{n // 26}" for n in town],
            "region": town % 4,
            "month": [f"{2018 + n // 12}-{n % 12 + 1:02}" for n in random.integers(48, size=rows)],
            "Label": price + random.normal(0, 1e5, rows).round(2),
        }
    )
    profile = Sites(tmp_path, frame.sort_values("age")).profiles["a"]
    assert [column.name for column in profile.columns if column.is_identifier] == []


def test_the_study_can_keep_a_column_that_counts(tmp_path):
    frame = patients(200).assign(day=range(200))
    notes = Sites(tmp_path, frame).findings()["notes"]
    assert 'declare `kind = "number"` under [columns.day]' in notes[0]
    assert "day" in Sites(tmp_path, frame, study='columns.day.kind = "number"').schema().groups


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"categorical_columns": ("col7",)},
        {"categorical_columns": ("col7",), "group_column": ""},
        {"label": "col7"},
        {"group_column": "height"},
        {"study": 'columns.col7.kind = "number"'},
    ],
    ids=str,
)
def test_no_run_config_gets_a_record_number_out(tmp_path, settings):
    ids = drawn(10**7, 10**8)
    told = sent(Sites(tmp_path, visits(ids=ids, name="col7"), **settings))
    assert not set(map(str, ids)) & set(re.findall(r"\d+", told))


def test_rows_cannot_be_selected_by_an_identifier(tmp_path):
    with pytest.raises(FedtabError, match="is an identifier, so it selects no rows"):
        Sites(tmp_path, visits(), study='select.record = ["MRN-100000"]').schema()


@settings(max_examples=15, deadline=None)
@given(st.integers(0, 99), st.integers(20, 80), st.sampled_from([0, 0.1]))
def test_a_person_is_on_one_side_of_every_split(tmp_path_factory, seed, people, blank):
    random = np.random.default_rng(seed)
    who = random.integers(people, size=400).astype(float)
    frame = patients(400, seed).assign(who=np.where(random.random(400) < blank, np.nan, who), n=who)
    sites = Sites(tmp_path_factory.mktemp("p"), frame, group_column="who", seed=seed)
    sides = people_of(sites.splits("a"))
    assert sum(map(len, sides)) == len(set.union(*sides))
    assert sum(map(len, sides)) == frame.who.nunique() + frame.who.isna().sum()
    assert min(map(len, sides)) >= 5
    assert "who" not in sites.schema().groups


def test_an_ignored_or_withheld_identifier_still_keeps_people_together(tmp_path):
    ignored = Sites(tmp_path / "1", visits(), ignore_columns=("record",))
    withheld = Sites(tmp_path / "2", visits(), mappings=['withhold = ["record"]'])
    named = Sites(tmp_path / "2", visits(), group_column="record")
    assert people_of(ignored.splits("a")) == people_of(withheld.splits("a"))
    assert people_of(named.splits("a")) == people_of(withheld.splits("a"))
    assert "record" not in sent(withheld) + withheld.warnings()
    assert Sites(tmp_path / "3", visits(), group_column="").splits("a").train.people is None


def test_a_split_column_that_parts_a_person_is_refused_or_pointed_out(tmp_path):
    frame = visits().assign(Split=np.resize(["train"] * 7 + ["test"], 2000))
    assert "250 people on more than one side" in Sites(tmp_path, frame).warnings()
    with pytest.raises(FedtabError, match=r"250 people on more than one side.*line 2"):
        Sites(tmp_path, frame, group_column="record").schema()


def test_min_count_counts_people_in_a_profile(tmp_path):
    frame = visits(40).assign(Split="train", town="Bern", lab=np.nan, score=np.arange(320) / 7)
    frame.loc[:31, ["town", "lab", "score"]] = ["Chur", 7.25, -999]  # 32 rows of 4 people.
    frame.loc[32:71, "town"] = "Zug"
    columns = {c.name: c for c in Sites(tmp_path, frame).profiles["a"].columns}
    assert columns["town"].counts == {"bern": 248, "zug": 40}
    assert (columns["lab"].parts, columns["lab"].counts, columns["score"].far_off) == ({}, {}, {})
    assert -999 not in columns["score"].numbers.points
    with pytest.raises(FedtabError, match="too few people"):
        Sites(tmp_path, visits(4), group_column="record").schema()


def test_min_count_counts_people_in_scores(tmp_path):
    frame = visits(60).assign(Label=np.repeat(["a", "b"] * 28 + ["c"] * 4, 8))
    sites = Sites(tmp_path, frame, visits(60, seed=1).assign(Label=np.repeat([*"abc"] * 20, 8)))
    task, splits = task_of(sites.schema()), sites.splits("a")
    assert set(scorable(splits.train, splits, task, Policy()).y) == {0, 1}
    y, predicted = np.zeros(40), np.full((40, 3), 1 / 3)
    scores = [task.score(y, predicted, Scoring(None, 5, people=np.arange(40) % n)) for n in (4, 5)]
    assert [one is None for one in scores] == [True, False]
    groups = grouped(np.arange(400.0)[:, None], Policy(), np.arange(400) // 8)
    assert min(group.rows for group in groups) > 3 * 8 + 1


@pytest.mark.parametrize("metric", ["accuracy", "rmse", "auprc"])
def test_copies_of_a_persons_row_do_not_narrow_an_interval(metric):
    random = np.random.default_rng(1)
    first, second, positive = random.random(200), random.random(200), random.random(200) < 0.3
    compare, columns = {
        "accuracy": (compare_accuracy, (first < 0.7, second < 0.7)),
        "rmse": (compare_rmse, (first, second)),
        "auprc": (compare_auprc, (positive, first, second)),
    }[metric]
    copies = [np.repeat(column, 9) for column in columns]
    once, by_row = compare(*columns, random), compare(*copies, random)
    by_person = compare(*copies, random, np.repeat(np.arange(200), 9))
    width = once.high - once.low
    assert by_person.high - by_person.low == pytest.approx(width, rel=0.2)
    assert by_row.high - by_row.low < width / 2


@pytest.mark.parametrize("by", ["iid", "label-skew"])
def test_split_gives_a_person_to_one_site(tmp_path, by):
    table = read(save(visits(), tmp_path / "all.csv"))
    sites = assign_sites(table, 3, by, RunConfig().table)
    assert sum(len(set(rows // 8)) for rows in sites.values()) == 250
