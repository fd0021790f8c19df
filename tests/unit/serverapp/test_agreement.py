from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtab.data.new_rows import RowReader
from fedtab.data.profile import describe_numbers, pool
from fedtab.data.schema import read_schema, write_schema
from fedtab.errors import FedtabError
from fedtab.tasks.labelled import labelled_rows
from tests.tables import STYLES, Sites, patients, save


def table(rows=100, seed=0, **columns):
    random = np.random.default_rng(seed)
    usual = {
        "x": random.normal(size=rows),
        "Label": random.integers(2, size=rows),
        "Split": "train",
    }
    repeated = {name: np.resize(np.array(cells), rows) for name, cells in columns.items()}
    return pd.DataFrame(usual | repeated)


@given(
    st.lists(st.lists(st.floats(-100, 100, width=32), min_size=1, max_size=20), min_size=1),
    st.sampled_from([0, 1e6, -1e12, 1e15]),
)
def test_pooling_equals_exact_arithmetic(sites, offset):
    arrays = [np.sort(np.array(site) + offset) for site in sites]
    pooled = pool([describe_numbers(array, 1) for array in arrays])
    exact = [Fraction(value) for value in np.concatenate(arrays)]
    mean = sum(exact) / len(exact)
    assert pooled.mean == pytest.approx(float(mean), rel=1e-15, abs=1e-13)
    assert pooled.sum_of_squares == pytest.approx(
        float(sum((x - mean) ** 2 for x in exact)), rel=1e-12
    )


def test_mean_and_std_are_those_of_the_pooled_training_rows(tmp_path):
    frames = [
        table(rows, seed, constant=[0.1], by_site=[seed], Split=["train", "train", "test"])
        for seed, rows in enumerate([30, 200, 77])
    ]
    frames = [
        frame.assign(offset=1e9 + frame.x, gaps=frame.x.where(frame.x > -1)) for frame in frames
    ]
    schema = Sites(tmp_path, *frames).schema()
    pooled = pd.concat(frames).query("Split == 'train'").drop(columns=["Label", "Split"])
    assert [feature.name for feature in schema.features] == list(pooled)
    assert schema.global_mean.dtype == schema.global_std.dtype == np.float64
    np.testing.assert_allclose(schema.global_mean, pooled.mean(), rtol=1e-14)
    expected = (pooled - pooled.min()).std(ddof=0).replace(0, 1)
    np.testing.assert_allclose(schema.global_std, expected, rtol=1e-13)
    assert (schema.global_mean[1], schema.global_std[1]) == (0.1, 1)


@pytest.mark.parametrize("first", range(0, len(STYLES), 4))
def test_sites_that_save_in_different_styles_give_the_same_schema(tmp_path, first):
    styles = STYLES[first : first + 4]
    frames = [patients(60, seed) for seed in range(len(styles))]
    clean, mixed = Sites(tmp_path / "1", *frames), Sites(tmp_path / "2", *frames, styles=styles)
    assert mixed.schema() == clean.schema()
    found = mixed.findings()
    found["warnings"] = [text for text in found["warnings"] if "isn't Unicode" not in text]
    assert found == clean.findings()
    np.testing.assert_array_equal(mixed.splits("a").train.x, clean.splits("a").train.x)


def test_names_and_values_match_whatever_their_order_case_and_padding(tmp_path):
    frames = [patients(60, seed) for seed in range(3)]
    odd = frames[0].assign(
        Label=frames[0].Label.str.title() + ". ",
        city=frames[0].city.str.upper(),
        smoker=frames[0].smoker * 1.0,
    )
    odd = odd.iloc[:, ::-1].rename(columns=lambda name: f" {name.upper()} ")
    assert Sites(tmp_path / "1", odd, *frames[1:]).schema() == Sites(tmp_path, *frames).schema()


def test_one_label_list_serves_a_site_that_lacks_a_class(tmp_path):
    sites = Sites(tmp_path, table(Label=[2, 10]), table(Label=[1.0, 2.0]))
    assert sites.schema().classes == ("1", "2", "10")
    assert sites.schema().class_counts == (50, 100, 50)
    assert set(sites.splits("a").train.y) == {1, 2}
    assert 'site "a": class "1" is absent' in sites.log()


def test_a_rare_class_is_used_everywhere_once_one_site_names_it(tmp_path):
    frames = [table(600, Label=["Fraud"] * n + ["fine"] * (600 - n)) for n in (8, 2, 0)]
    frames[0].loc[599, "Label"] = "typo"
    sites = Sites(tmp_path, *frames)
    assert (sites.schema().classes, sites.schema().class_counts) == (("fine", "Fraud"), (1789, 10))
    assert sites.splits("b").train.y.sum() + sites.splits("b").validation.y.sum() == 2
    assert [sites.splits(site).train.left_out for site in "abc"] == [1, 0, 0]
    assert "the rows are left out" in sites.log()


_RANDOM = np.random.default_rng(1)


@pytest.mark.parametrize(
    ("labels", "setting", "task", "classes"),
    [
        ([1, 1, 0], None, "binary", ("0", "1")),
        (["Yes", "Yes", "No"], None, "binary", ("No", "Yes")),
        ([True, True, False], None, "binary", ("False", "True")),
        (["a", "b", "b"], None, "binary", ("b", "a")),
        ([-1, 1], "multiclass", "multiclass", ("-1", "1")),
        (["None", "01", "02"], None, "multiclass", ("01", "02", "None")),
        (range(26), None, "multiclass", tuple(map(str, range(26)))),
        (range(5), "regression", "regression", ()),
        (range(20, 80), None, "regression", ()),
        (_RANDOM.poisson(15, 1000), None, "regression", ()),
        (_RANDOM.normal(size=1000), None, "regression", ()),
        ([0.5, 1, 1.5, 2], None, "regression", ()),
    ],
)
def test_the_task_is_detected(tmp_path, labels, setting, task, classes):
    schema = Sites(tmp_path, table(1000, Label=labels), task=setting).schema()
    assert (schema.task, schema.classes) == (task, classes)


def test_fifty_small_sites(tmp_path):
    frames = [
        table(
            16, n, Label=np.random.default_rng(n).integers(4, size=16), id=range(16), c="ab"[n % 2]
        )
        for n in range(50)
    ]
    schema = Sites(tmp_path / "1", *frames).schema()
    assert schema.classes == ("0", "1", "2", "3")
    assert list(schema.groups) == ["x", "c"]
    assert len(schema.quantiles[0]) > 4
    counts = [frame.assign(Label=(100 + 30 * frame.x).round()) for frame in frames[:5]]
    assert Sites(tmp_path / "2", *counts).schema().task == "regression"


def test_a_regression_target_is_standardised(tmp_path):
    frame = table(Label=1e6 + _RANDOM.normal(size=100)).astype({"Label": object})
    frame.loc[[3, 4], "Label"] = ["broken", None]
    sites = Sites(tmp_path, frame)
    splits = sites.splits("a")
    y = np.concatenate([splits.train.y, splits.validation.y])
    assert (len(y), y.mean(), y.std()) == pytest.approx((98, 0, 1), abs=1e-6)
    assert "1 (no label)" in sites.log()
    assert "isn't a finite number (1, first on line 5)" in sites.log()


def test_what_cannot_help_is_left_out_and_the_log_says_so(tmp_path):
    def site(seed):
        random = np.random.default_rng(seed)
        frame = table(
            seed=seed,
            row=range(seed * 5000, seed * 5000 + 100),
            PatientID=random.integers(10**8, size=100),
            paid=random.integers(10**8, size=100),
            code=[f"P{seed}-{n}" for n in range(100)],
            notes=[f"seen {n} times by ward {seed}" for n in range(100)],
            blank=[""],
            secret=[1, 2],
        )
        return pd.concat([frame, frame.x, frame.Label], axis=1)

    sites = Sites(
        tmp_path, site(0), site(1).drop(columns="notes"), ignore_columns=("SECRET", "oops")
    )
    assert list(sites.schema().groups) == ["x", "paid"]
    for name in ("row", "PatientID", "code", "notes", "blank", "secret", "x.1"):
        assert f'Column "{name}" is left out' in sites.log()
    assert 'ignore-columns names "oops"' in sites.log()


@pytest.mark.parametrize(
    ("usual", "tiny", "kind"),
    [
        ([1.5, 2.5], [""], "number"),
        (["a", "b"], [""], "category"),
        (["1", "2", "3+"], [1, 2], "category"),
        ([1.5, 2.5], ["pending"] + [""] * 11, "number"),
        ([1.5, 2.5], ["pending"] + ["3"] * 11, "number"),
        (["2024-01-05", "2024-03-09"], ["?"], "date"),
    ],
)
def test_a_tiny_site_does_not_change_a_columns_kind(tmp_path, usual, tiny, kind):
    sites = Sites(tmp_path, table(v=usual), table(12, v=tiny))
    assert sites.schema().features[1].kind == kind
    assert np.isfinite(sites.splits("b").train.x).all()


@pytest.mark.parametrize(
    ("first", "second", "settings", "message"),
    [
        ({"v": [1, 2]}, {}, {}, 'site "b": no column "v".*ignore-columns="v"'),
        (
            {"v": np.arange(50) / 2},
            {"v": ["1", "2", "three"]},
            {},
            r'site "b": column "v" is text, but a number at site "a" \(33 of 100 .* line 4\)',
        ),
        ({"v": ["f", "m"]}, {"v": [0, 1]}, {}, '"v" is a number, but text.*categorical-columns'),
        ({"v": ["2024-01-31"]}, {"v": [45322]}, {}, "serial numbers"),
        ({}, {"Label": ["yes", "no"]}, {}, 'site "b": the label "Label" is text'),
        ({"Label": [1]}, {"Label": [1]}, {}, "same in every row"),
        ({"Label": [1] + [0] * 99}, {"Label": [0]}, {}, "only one class that a site may name"),
        ({}, {"Label": [1, 2]}, {"task": "binary"}, "has 3 classes"),
        ({"Label": ["a", "b"]}, {"Label": ["a"]}, {"task": "regression"}, "needs numbers"),
        (*[{"Label": ["low"] * 20 + [*range(80)]}] * 2, {}, "20 of 100 cells that don't parse"),
        ({}, {}, {"ignore_columns": ("x",)}, "no column is left"),
        ({}, {}, {"label": "y"}, 'no column "y"'),
        ({}, {"Label": [""]}, {}, "empty in every row"),
        ({}, {"Split": ["test"]}, {}, "says train in no row"),
        ({}, {"Split": ["train", "fold 2"]}, {}, "train, val or test.*line 3"),
    ],
)
def test_what_stands_in_the_way_is_explained(tmp_path, first, second, settings, message):
    with pytest.raises(FedtabError, match=message):
        Sites(tmp_path, table(**first), table(**second), **settings).schema()


def test_numbers_can_be_declared_categories(tmp_path):
    sites = Sites(tmp_path, table(v=[1.0, 2.0]), table(v=["2", "x"]), categorical_columns=("V",))
    assert sites.schema().features[1].categories == ("1", "2", "x")


@pytest.mark.parametrize(
    "draw",
    [
        lambda r: r.normal(size=4000) + 1e10,
        lambda r: r.lognormal(0, 3, 4000),
        lambda r: np.where(r.random(4000) < 0.92, 0, r.lognormal(8, 1, 4000)),
    ],
    ids=["offset", "heavy tail", "mostly zeros"],
)
def test_quantiles_resolve_awkward_columns(tmp_path, draw):
    values = [draw(np.random.default_rng(seed)) for seed in range(2)]
    schema = Sites(tmp_path, *(table(4000, x=x) for x in values)).schema()
    edges, pooled = schema.quantiles[0], np.concatenate(values)
    assert 40 <= len(edges) <= 64
    assert (np.diff(edges.astype(np.float32)) > 0).all()
    scaled = (pooled[pooled != 0] - schema.global_mean[0]) / schema.global_std[0]
    assert np.bincount(np.searchsorted(edges, scaled)).max() < 0.06 * len(scaled)


@pytest.mark.parametrize(("dtype", "shape"), [(np.float32, (1, 3)), (np.float64, (3,))])
def test_the_coordinators_own_mean_and_std_are_used_in_the_files_order(tmp_path, dtype, shape):
    frame = table(seed=3, z=[0], a=[10, 30]).rename(columns={"x": "0"})
    server = tmp_path / "server_data"
    path = save(frame.drop(columns="Split"), server / "val.csv")
    np.save(server / "mean.npy", np.array([0.5, 0, 18], dtype).reshape(shape))
    np.save(server / "std.npy", np.array([2, 0, 4], dtype).reshape(shape))
    sites = Sites(tmp_path, frame, frame)
    expected = (frame[["0", "z", "a"]] - [0.5, 0, 18]) / [2, 1, 4]
    np.testing.assert_allclose(
        labelled_rows(path, RowReader(sites.schema(server))).x, expected, rtol=1e-6
    )
    assert "scaled by mean.npy and std.npy" in sites.log(server)


@pytest.mark.parametrize(
    ("std", "message"),
    [
        (None, "missing"),
        ([1, 1], "has 1 values and std.npy 2"),
        ([np.nan], "finite"),
        ([{}], "isn't"),
    ],
)
def test_unusable_statistics_are_refused(tmp_path, std, message):
    np.save(tmp_path / "mean.npy", [0.0])
    if std:
        np.save(tmp_path / "std.npy", std)
    with pytest.raises(FedtabError, match=message):
        Sites(tmp_path, table()).schema(tmp_path)


def test_the_schema_survives_its_file(tmp_path):
    schema, path = Sites(tmp_path, patients()).schema(), tmp_path / "schema.json"
    write_schema(schema, path)
    assert read_schema(path) == schema
    path.write_text('{"format_version": 2}')
    with pytest.raises(FedtabError, match="newer fedtab"):
        read_schema(path)


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (
            lambda f: f.assign(weight=f.weight * 2.2),
            'site "c": column "weight" is on another scale',
        ),
        (
            lambda f: f.assign(income=f.income * 100),
            'site "c": column "income" is on another scale',
        ),
        (lambda f: f.assign(weight=f.weight.where(f.age > 35, 0)), '"weight" is often 0'),
        (lambda f: f.assign(weight=f.weight.where(f.age > 70)), '"weight" is missing in'),
        (lambda f: f.assign(city=f.city.str[0]), '"city" shares no value'),
        (lambda f: f.assign(Label=f.Label.str[0]), 'site "c": no class is shared'),
    ],
)
def test_a_site_that_stands_out_is_named(tmp_path, change, warning):
    frames = [patients(200, seed) for seed in range(3)]
    frames = [frame.assign(weight=75 + frame.change / 2) for frame in frames]
    assert Sites(tmp_path / "1", *frames).findings()["warnings"] == []
    findings = Sites(tmp_path / "2", *frames[:2], change(frames[2])).findings()
    assert findings["ok"]
    assert warning in "\n".join(findings["warnings"])


@pytest.mark.parametrize(
    "leak",
    [
        lambda f: f.assign(leak=f.Label.map({"yes": "treated", "no": "sent home"})),
        lambda f: f.assign(leak=f.income.where(f.Label == "yes")),
        lambda f: f.assign(leak=f.income * 1.19, Label=f.income).drop(columns="income"),
    ],
)
def test_a_column_that_gives_the_label_away_is_named(tmp_path, leak):
    warnings = Sites(tmp_path, leak(patients()).sort_values("Label")).findings()["warnings"]
    assert [w.split()[1] for w in warnings if "gives the label away" in w] == ['"leak"']
