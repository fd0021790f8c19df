"""Mutated input for each parser of ours. It is taken, or refused with an error of fedtab's.

FUZZ_SECONDS=60 goes on for so long in each test, past the seeds that are always tried.
"""

import copy
import io
import itertools
import json
import os
import random
import time
import tomllib
import traceback
from contextlib import suppress
from datetime import UTC, date, datetime

import numpy as np
import pytest
import tomlkit

from clientapp.data.table import SiteTable
from clientapp.release.journal import Entry, Journal
from fedtab.base import codec
from fedtab.data.profile import Profile
from fedtab.data.study import Study
from fedtab.errors import FedtabError
from fedtab.privacy.declared import declared_schema
from fedtab.protocol.messages import Describe
from fedtab.protocol.policy import Policy
from fedtab.report import render
from fedtab.tables.mapping import read_mapping
from fedtab.training.config import RunConfig
from fedtab.training.design import with_study
from serverapp.schema.agreement import agree
from serverapp.schema.check import check
from serverapp.sites import Answer, Miss
from serverapp.sites.validation import validate_reply
from serverapp.summary import summarise
from tests import cohorts
from tests.cohorts import SURVIVAL, Cohorts
from tests.privacy import PrivateWire, study_of
from tests.tables import patients, save

STUDY = """label = "Label"
other-columns = "guess"
subgroups = ["age", "city"]
split-column = "seen"
test-from = 2025-08-01
[select]
age = { min = 18, max = 99 }
city = ["Zürich", "São Paulo", "Rome, IT"]
[columns]
Label = { categories = ["no", "yes"] }
age = { bounds = [0, 120], bands = [40, 60], missing = [-9], unit = "y" }
income = { kind = "number", bounds = [0, 1e6] }
city = { categories = ["Zürich", "São Paulo", "Rome, IT"], not-missing = ["NA"] }
seen = { bounds = [2020-01-01, 2030-01-01], date-format = "%Y-%m-%d", first-year = 1930 }
"""
MAPPING = """encoding = "utf-8"
separator = ","
header-row = 1
decimal = "."
withhold = ["ratio"]
[columns]
age = { rename = "years", missing = [-9], unit = "y", scale = 2.0, offset = 1, identifier = false }
city = { recode = { "Zürich" = "CH" } }
seen = { date-format = "%Y-%m-%d", first-year = 1930 }
"""
NUMBERS = [0, -1, 1, 2, 7, 10**6, 2**63, -(10**30), 0.5, -0.0, 1e-320, 1e308, -1e308]
NUMBERS += [float("nan"), float("inf")]
TEXTS = ["", " ", "auto", "nan", "-inf", "1e999", "age", "Label", "city", "seen", "é\0\n", "%"]
TEXTS += ["utf-16", "idna", "unicode_escape", "date", "category", "number", "ignore", "regression"]
TEXTS += ["2024-02-30", "0001-01-01", "9999-12-31T23:59:59-23:59", "(", "\\", "x" * 5000]
ODD = [*NUMBERS, *TEXTS, True, False, [], {}, [[]], [1, "a"], {"a": {}}]
DATES = [date(1, 1, 1), date(9999, 12, 31), datetime(2024, 1, 1, tzinfo=UTC)]


def fuzz(count, attempt):
    """Call `attempt` with seeded dice, and fail with each place at which it crashed."""
    deadline, crashes = time.monotonic() + float(os.environ.get("FUZZ_SECONDS", 0)), {}
    for seed in itertools.takewhile(
        lambda seed: seed < count or time.monotonic() < deadline, itertools.count()
    ):
        try:
            with suppress(FedtabError):
                attempt(random.Random(seed))
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [f"{f.filename}:{f.lineno}" for f in frames if "/lib/" not in f.filename]
            crashes.setdefault(ours[-1], f"seed {seed}: {error!r:.200} at {ours[:-4:-1]}")
    print(f"{seed + 1} attempts")
    assert not crashes, "\n".join(crashes.values())


def with_odd_value(tree, rng, odd):
    """A copy of nested lists and dicts in which one item is changed, moved, doubled or gone."""

    def places(node):
        for key in list(node) if isinstance(node, dict) else range(len(node))[:6]:
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    if not (found := list(places(tree := copy.deepcopy(tree)))):
        return rng.choice(odd)
    (node, key), (other, other_key), how = *rng.choices(found, k=2), rng.random()
    if how < 0.1:
        del node[key]
    elif how < 0.2 and isinstance(node, list):
        node.append(copy.deepcopy(node[key]))
    elif how < 0.3:
        node[key] = copy.deepcopy(other[other_key])
    elif how < 0.7 and type(node[key]) in (int, float):
        node[key] = rng.choice(NUMBERS)
    else:
        node[key] = copy.deepcopy(rng.choice(odd))
    return tree


def with_odd_bytes(content, rng):
    start = rng.randrange(len(content))
    end = rng.choice([start, start + 1, start + rng.randrange(20), len(content)])
    filling = rng.choice([b"", rng.randbytes(1), b"[" * 5000, b"9" * 5000, content[:start][-30:]])
    return content[:start] + filling + content[end:]


def odd_toml(text, rng):
    if rng.random() < 0.25:
        return with_odd_bytes(text.encode(), rng)
    return tomlkit.dumps(with_odd_value(tomllib.loads(text), rng, ODD + DATES)).encode()


def odd_parts(parts, rng):
    name = rng.choice([*parts, *["structure.json"] * len(parts)])
    if rng.random() < 0.15:
        return parts | {name: with_odd_bytes(parts[name], rng)}
    if name == "structure.json":
        changed = with_odd_value(json.loads(parts[name]), rng, [*ODD, None])
        return parts | {name: json.dumps(changed).encode()}
    array = np.load(io.BytesIO(parts[name])) if parts[name][1:6] == b"NUMPY" else np.zeros(1)
    forms = [array.T[None], array.ravel()[:-1], array.ravel()[::-1], array * 0, np.zeros(())]
    forms += [array.astype(kind) for kind in ("f2", "i1", "u8", ">f8", bool, "U3")]
    if array.dtype.kind == "f":
        forms += [array * np.nan, np.full_like(array, 1e38), -array]
    else:
        forms += [~array, array * 99]
    huge = parts[name].replace(b"'shape': (", b"'shape': (99999999999,", 1)
    return parts | {name: rng.choice([huge, *map(codec.to_npy, forms)])}


def test_a_study(tmp_path):
    table = save(patients(), tmp_path / "a.csv")
    assert SiteTable(table, Policy()).profile(RunConfig().table_under(study_of(STUDY))).train_rows

    def attempt(rng):
        study = study_of(odd_toml(STUDY, rng).decode(errors="replace"))
        config = with_study(RunConfig(), study, ()).table_under(study)
        with suppress(FedtabError):
            declared_schema(config)
        agree({"a": SiteTable(table, Policy()).profile(config)}, config, None)

    fuzz(150, attempt)


def test_a_mapping(tmp_path):
    table, path = save(patients(), tmp_path / "a.csv"), save(MAPPING, tmp_path / "a.toml")
    assert read_mapping(path).withhold == ("ratio",)

    def attempt(rng):
        SiteTable(table, Policy(), save(odd_toml(MAPPING, rng), path)).profile(RunConfig().table)

    fuzz(150, attempt)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("label", ["Label", "income"])
def test_a_profile(tmp_path, label):
    config = RunConfig(label=label, subgroups=("age", "city"))
    sound = SiteTable(save(patients(), tmp_path / "a.csv"), Policy()).profile(config.table)
    assert check({"a": sound, "b": sound}, {}, config, Study()).findings["ok"]

    def attempt(rng):
        odd = codec.decode(Profile, odd_parts(codec.encode(sound), rng))
        validate_reply(odd, Describe(config.table), None)
        assert json.dumps(check({"a": sound, "b": odd}, {}, config, Study()).findings)

    fuzz(300, attempt)


def test_a_journal_opens_only_as_it_once_was(tmp_path):
    Journal.create(path := tmp_path / "journal", b"secret", {"table": "t"})
    states = [path.read_bytes()]
    for number in (1, 2, 3):
        Journal(path).keep(Entry("h", number, "c", "r", "cohort", "", {"loss": 0.5}))
        states.append(path.read_bytes())

    def attempt(rng):
        path.write_bytes(content := with_odd_bytes(states[-1], rng))
        assert Journal(path).secret == b"secret" and content in states

    fuzz(1000, attempt)


def sites_for(kind, folder):
    if kind == "private":
        return PrivateWire(folder, "abc"), {"num_server_rounds": 2}
    frames = [cohorts.cohort(150, seed) for seed in range(3)]
    config = {"num_server_rounds": 3, "subgroups": ("sex",), "compare_local": kind == "trees"}
    config |= {
        "plain": {"strategy": "scaffold"},
        "masked": {"secure_aggregation": True, "label": "age"},
        "trees": {"model": "trees", "learning_rate": None, **SURVIVAL},
    }[kind]
    return Cohorts(folder, *frames), config


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", ["plain", "masked", "trees", "private"])
def test_a_reply_never_crashes_the_coordinator(tmp_path, kind):
    sites, config = sites_for(kind, tmp_path)
    sites.complete(sites.begin(**config))
    replies, ask = len(sites.log), sites.ask

    def attempt(rng):
        victim, numbers = rng.randrange(replies), itertools.count()

        def altered(result):
            if next(numbers) != victim or isinstance(result, Miss):
                return result
            parts = codec.encode(result.value)
            for _ in range(20):
                with suppress(FedtabError):
                    value = codec.decode(type(result.value), odd_parts(parts, rng))
                    return Answer(value, result.receipt, 0, 0)
            return result

        sites.ask = lambda *asked: {site: altered(one) for site, one in ask(*asked).items()}
        run = sites.begin(**config)
        run._export = lambda *_: None  # Which takes longer than all the rest.
        summary = summarise(sites.complete(run))
        assert render(summary) and json.dumps(summary, allow_nan=False)

    fuzz(12, attempt)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", ["masked", "trees"])
def test_a_message_is_decoded_or_refused(tmp_path, kind):
    sites, config = sites_for(kind, tmp_path)
    sites.complete(sites.begin(**config))
    messages = [(type(one), codec.encode(one)) for _, *both in sites.log for one in both]

    def attempt(rng):
        message, parts = rng.choice(messages)
        assert isinstance(codec.decode(message, odd_parts(parts, rng)), message)

    fuzz(500, attempt)
