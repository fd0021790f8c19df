"""Two files that differ by one row, or by one person: how far apart a site's statistics can be."""

import csv
import io
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from clientapp.data.private import PrivateTable
from clientapp.data.rehearsal import rehearse
from clientapp.private import statistic
from fedtab.errors import FedtabError
from fedtab.networks.learner import learner_for
from fedtab.privacy.declared import declared_schema
from fedtab.protocol.messages import Job
from fedtab.protocol.private import Gradient, Histograms, Noise, Ruler, Scorecard
from fedtab.tables.mapping import Mapping, read_mapping
from fedtab.training.config import RunConfig
from fedtab.training.design import with_study
from fedtab.training.private import Budget
from tests.privacy import study_of
from tests.tables import STYLES, patients, save

COLUMNS = """[columns]
age = { bounds = [0, 110] }
income = { bounds = [0, 1e6] }
ratio = { bounds = [0, 3] }
change = { bounds = [-100, 100] }
city = { categories = ["Zürich", "São Paulo", "Rome, IT"] }
seen = { kind = "date", bounds = [2020-01-01, 2030-01-01] }
smoker = { categories = ["True", "False"] }
"""
LABELS = {
    "binary": 'categories = ["no", "yes"]',
    "multiclass": 'categories = ["no", "yes", "1"]',
    "regression": "bounds = [0, 5]",
}
ODD_CELLS = [
    *("", "NA", "-", "abc", "1,5", "1.234", "1,234", "1.234,5", "$5", "€7", "5%", "74 kg", "(3)"),
    *("1e999", "nan", "-inf", "1e-320", "007", "3:30", "<0.5", "yes", "YES ", "no", "1", "1.0"),
    *("13/02/2024", "02/13/2024", "01/02/24", "2024-02-30", "2024-03-01T10:00+05:00", "45000"),
    *("zurich", "TRUE", '"', 'a"b', "\x00", "\ufeff", "x" * 200_000, "#", "```", "sep=;", "Label"),
]
CELLS = st.sampled_from(ODD_CELLS) | st.text("0123456789.,-/ e", max_size=10)
NOISE, GRID = Noise(0, False, 0), np.linspace(0.05, 0.95, 19)


def line_of(cells):
    csv.writer(text := io.StringIO(), lineterminator="\n").writerow(cells)
    return text.getvalue().encode()


ROWS = st.one_of(
    st.tuples(*[CELLS] * 7, st.sampled_from(["yes", "no", "1", "2.5", ""])).map(line_of),
    st.lists(CELLS, max_size=12).map(lambda cells: ",".join(cells).encode() + b"\n"),
    st.binary(max_size=30).map(lambda raw: b"".join(raw.splitlines()) + b",,,,,,,yes\n"),
)
"""Rows with odd cells, lines with stray quotes or of another width, and bytes of no encoding."""
HEADER, *PLAIN = patients(40).to_csv(index=False).encode().splitlines(keepends=True)


@cache
def job_for(task="binary", more="", model="linear"):
    study = study_of(f"format-version = 1\n{more}\n{COLUMNS}Label = {{ {LABELS[task]} }}")
    config = with_study(RunConfig(epsilon=1, model=model), study, ())
    table = config.table_under(study)
    schema = declared_schema(table)
    return Job(table, schema, Budget(config, schema).plan())


def weights_for(job, seed=0):
    size = learner_for(job.plan, job.schema).trainable_size
    return np.random.default_rng(seed).normal(0, 3, size).astype(np.float32)


def statistics(path, job, weights, clip=2.0, mapping=None):
    """Three of the training rows, then one of the test rows."""
    table, ruler = PrivateTable(path, mapping or Mapping(), job.table), Ruler((0.2, 0.5, 0.9), 2)
    queries = Histograms(job.table, GRID, NOISE), Gradient(job, weights, clip, NOISE)
    scorecards = (Scorecard(job, weights, ruler, is_test, NOISE) for is_test in (False, True))
    return [statistic(query, table) for query in (*queries, *scorecards)]


def distances(one, other):
    """In sensitivities. The ledger counts on there being none on one side of the split."""
    found = []
    for a, b in zip(one, other, strict=True):
        assert (a.squared_sensitivity, a.values.shape) == (b.squared_sensitivity, b.values.shape)
        found.append((np.sum((a.values - b.values) ** 2.0) / a.squared_sensitivity) ** 0.5)
    assert max(found) <= 1
    assert found[-1] == 0 or max(found[:-1]) == 0
    return found


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("neighbours") / "table.csv"


@pytest.mark.thorough
@pytest.mark.parametrize("task", LABELS)
@given(
    others=st.lists(ROWS | st.sampled_from(PLAIN), max_size=25), row=ROWS, place=st.integers(0, 25)
)
@example(others=[], row=PLAIN[0], place=0)
@example(others=PLAIN[:1] * 25, row=PLAIN[0], place=3)
@example(others=PLAIN, row=b'1,"2,3,4,5,6,7,yes\n', place=0)
@example(others=PLAIN, row=b"1,2,3,4,Z\xfcrich,6,7,yes\n", place=0)
@example(others=[b'1,"1,500",,,,01/02/2024,,1\n'] * 9, row=b',"1,5",,,,01/13/2024,,1\n', place=0)
def test_a_row_moves_each_statistic_by_its_sensitivity_at_most(path, task, others, row, place):
    job, longer = job_for(task), [*others[:place], row, *others[place:]]
    both = (save(HEADER + b"".join(rows), path) for rows in (others, longer))
    distances(*(statistics(file, job, weights_for(job)) for file in both))


@pytest.mark.parametrize("style", ["Excel", "Parquet"])
def test_so_it_does_in_a_typed_file(tmp_path, style):
    frame, job = patients(30), job_for()
    odd = frame[:1].assign(age=10**15, income=np.inf, city=None, seen=pd.Timestamp("1901-01-01"))
    odd = odd.assign(ratio="n/a", seen="13/02/2024") if style == "Excel" else odd
    both = (save(f, tmp_path / "t", style) for f in (frame, pd.concat([odd, frame])))
    assert max(distances(*(statistics(file, job, weights_for(job)) for file in both))) > 0.99


@given(st.integers(1, 40), st.integers(0, 999), st.booleans())
def test_a_person_s_rows_together_move_it_no_further(path, visits, seed, has_split):
    job, rng = job_for(more='person = "who"'), np.random.default_rng(seed)
    own = patients(1 if seed % 2 else visits, seed).sample(visits, replace=True, random_state=0)
    frame = pd.concat([patients(60).assign(who=np.arange(60) % 17), own.assign(who=f"p{seed}")])
    if has_split:
        frame["Split"] = rng.choice(["train", "test"], len(frame), p=[0.9, 0.1])
    frame = frame.sample(frac=1, random_state=seed)
    both = (save(f, path) for f in (frame, frame[frame.who != f"p{seed}"]))
    found = distances(*(statistics(file, job, weights_for(job)) for file in both))
    assert has_split or max(found) > 0.2


@pytest.mark.thorough
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_no_crafted_weights_or_scaling_escape_the_clip_or_raise(path, task):
    job, rng = job_for(task, model="mlp"), np.random.default_rng(0)
    frame = patients(300).assign(Label="1" if task == "regression" else "yes")
    tables = [save(f, path.with_stem(f"{len(f)}")) for f in (frame, frame[1:])]
    extremes = [0, 1e-45, 1e-25, 1e-12, 1, 1e12, 1e19, 1e30, 3e38, np.inf, np.nan]
    reached = 0.0
    for extreme in extremes:
        for share, spread in ((1, 1), (0.02, 1), (0.3, 1e-30), (0.3, 1e30), (0.02, 0)):
            weights = weights_for(job)
            chosen = rng.random(weights.size) < share
            weights[chosen] = np.sign(weights[chosen]) * extreme
            schema = replace(job.schema, global_std=job.schema.global_std * spread)
            crafted, clip = replace(job, schema=schema), rng.choice([1.1e-6, 2, 9e5])
            found = distances(*(statistics(table, crafted, weights, clip) for table in tables))
            reached = max(reached, found[1])
    assert reached > 0.99


def test_neither_the_order_of_rows_nor_other_columns_have_a_say(path):
    job, frame = job_for(), patients(200)
    first = statistics(save(frame, path), job, weights_for(job))
    shuffled = frame.sample(frac=1, random_state=0).assign(note=np.arange(200))
    assert distances(first, statistics(save(shuffled, path), job, weights_for(job))) == [0] * 4


def test_equal_rows_are_split_like_any_others(path):
    table = PrivateTable(save(HEADER + PLAIN[0] * 2000, path), Mapping(), job_for().table)
    assert (len(table.train), len(table.test)) == pytest.approx((1800, 200), abs=45)


DECLARED = {
    "quoted decimal commas": 'decimal = ","',
    "Windows": 'encoding = "cp1252"',
    "title": "header-row = 3",
    "padded title": "header-row = 4",
    "month first": 'date-format = "month-first"',
}
"""The styles that only other rows could tell, and the mapping for each."""


@pytest.mark.parametrize("style", STYLES)
def test_any_style_is_read_like_a_clean_file_or_its_operator_is_told_how(tmp_path, style):
    job, frame = job_for(), patients()
    clean = statistics(save(frame, tmp_path / "clean.csv"), job, weights_for(job))
    path = save(frame, tmp_path / "styled.csv", style)
    mapping = read_mapping(save(DECLARED.get(style, ""), tmp_path / "mapping.toml"))
    if style in DECLARED:
        try:
            (told,) = rehearse(path, Mapping(), job.table)[1]
        except FedtabError as error:
            told = str(error)
        assert DECLARED[style].split()[0] in told
    assert rehearse(path, mapping, job.table)[1] == []
    assert distances(clean, statistics(path, job, weights_for(job), mapping=mapping)) == [0] * 4
