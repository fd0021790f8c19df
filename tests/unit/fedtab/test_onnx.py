"""The ONNX export, against fedtab's own reading and prediction."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, checker, helper

import fedtab
from benchmarks.serving import feed_of
from fedtab.data.encoding import inputs
from fedtab.data.new_rows import RowReader
from fedtab.data.profile import Habits
from fedtab.data.schema import Feature, Schema, write_schema
from fedtab.data.selection import within_bounds
from fedtab.data.study import Study
from fedtab.onnx_export import write_onnx
from fedtab.onnx_export.encoding import encoded
from fedtab.onnx_export.graph import IR_VERSION, OPSET, Graph
from fedtab.tables.columns import keys_of
from fedtab.tables.frames import from_frame
from serverapp.storage.folder import RunFolder
from tests import cohorts
from tests.cohorts import SURVIVAL, Cohorts
from tests.e2e.harness import ROOT
from tests.privacy import study_of


def assert_encoded_alike(feature, cells, study=None):
    size = len(feature.parts)
    schema = Schema("regression", "y", (feature,), np.full(size, 3.0), np.full(size, 7.0))
    reader, graph = RowReader(schema, study or Study(), Habits()), Graph([feature.name])
    graph.output("x", encoded(graph, reader), TensorProto.FLOAT, schema.width)
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph.proto, opset_imports=opsets, ir_version=IR_VERSION)
    table = from_frame(pd.DataFrame({feature.name: cells}), reader.rules())
    table = within_bounds(table, reader.study, "")
    fed = np.array(cells, object if feature.categories else None)
    fed = table_days(cells) if feature.kind == "date" else fed
    (found,) = onnxruntime.InferenceSession(model.SerializeToString()).run(
        None, {feature.name: fed}
    )
    assert_array_equal(found, np.asarray(inputs(table, schema)))


def table_days(cells):
    return (np.array(cells, "M8[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "D")


WORDS = ["Zürich", "Straße", "it's", "a.b", "(x)|y*", "two words", "St.", "ΟΔΟΣ", "<5", "none"]
NUMERALS = ["0", "1", "42", "-7", "2.5", "007"]


@given(st.lists(st.sampled_from(WORDS + NUMERALS), min_size=1, unique=True), st.booleans())
def test_a_category_is_known_however_it_is_typed(known, with_zeros):
    known = known + ["7", "042"] * with_zeros
    feature = Feature("x", "category", (), keys_of(known), indicator=True)
    typed = [
        way(text) for text in WORDS for way in (str, str.upper, " {}\xa0".format, "{}.".format)
    ]
    typed += ["Zu\u0308rich", "it\u2019s", "two \t words", "aXb", "x", "Straßen", "\uff21.b"]
    typed += [*NUMERALS, "42.0", "042", "7", "2.50", "TRUE", "False", "420", "25", "-7.0", "1.5"]
    assert_encoded_alike(feature, [*typed, "", " ", "NA", "n/a", "NaN", "?", "never seen"])


@given(st.lists(st.datetimes(pd.Timestamp("1700"), pd.Timestamp("2200")), min_size=1))
def test_a_dates_parts_are_those_of_the_calendar(moments):
    edges = ["2000-02-29", "1900-03-01", "1969-12-31 23:59:59", "2024-12-31", "2025-01-01", None]
    cells = pd.to_datetime([*(m.replace(microsecond=0) for m in moments), *edges], format="mixed")
    parts = ("days", "month", "weekday", "hour")
    assert_encoded_alike(Feature("_0", "date", parts, indicator=True), cells)


@given(st.lists(st.floats()))
def test_numbers_follow_the_studys_codes_and_bounds(numbers):
    study = study_of('[columns.x]\nkind = "number"\nmissing = [99, -1]\nbounds = [0, 120]\n')
    for declared in (None, study):
        assert_encoded_alike(Feature("x", indicator=True), [*numbers, 99.0, -1, 130], declared)


def test_categories_follow_the_studys_codes():
    study = study_of('[columns.x]\ncategories = ["NA", "EU"]\nmissing = [9, "refused"]\n')
    feature = Feature("x", "category", (), ("eu", "na"), indicator=True)
    assert_encoded_alike(feature, ["NA", "eu", "9", "9.0", "Refused", "", "null", "x"], study)


def assert_predicts_alike(model, frame, folder):
    write_onnx(model, path := folder / "model.onnx")
    checker.check_model(path)
    session = onnxruntime.InferenceSession(path)
    prediction, *more = session.run(None, feed_of(session, frame))
    about = json.loads(session.get_modelmeta().custom_metadata_map["fedtab"])
    if about["classes"]:
        assert_allclose(more[0], model.predict_proba(frame), atol=1e-5, rtol=0)
        assert prediction.tolist() == model.predict(frame).tolist()
    else:
        assert_allclose(prediction, model.predict(frame), atol=1e-5, rtol=1e-5)
    if about["times"]:
        assert_allclose(more[0], model.predict_survival(frame, about["times"]), atol=1e-5)
    assert session.run(None, feed_of(session, frame[:1]))[0].shape == (1,)


@pytest.mark.filterwarnings("ignore:column")
@pytest.mark.parametrize(
    ("task", "config"),
    [
        ("binary", {"threshold": 0.3}),
        *(
            pytest.param(*case, marks=pytest.mark.thorough)
            for case in (
                ("multiclass", {}),
                ("regression", {}),
                ("survival", SURVIVAL),
                ("binary", {"model": "tests.networks:normalised"}),
            )
        ),
    ],
)
def test_each_task_predicts_as_fedtab_does(tmp_path, task, config):
    def table(seed):
        frame = (cohorts.survival if task == "survival" else cohorts.binary)(500, seed)
        days = np.random.default_rng(seed).integers(0, 900, 500)
        frame["seen"] = pd.Timestamp("2023") + pd.to_timedelta(days, "D")
        frame["prediction"] = np.resize(["Left", "Right", None], 500)
        labels = {
            "multiclass": np.array(["low", "mid", "high"])[(frame.age - 30) // 20],
            "binary": (frame.noise.abs() < 0.5) ^ (frame.age % 20 < 10),
            "regression": frame.noise + (frame.age > 50),
        }
        frame.loc[::9, "age"] = np.nan
        return frame.assign(Label=labels[task]) if task in labels else frame

    sites = Cohorts(tmp_path, table(0), table(1))
    summary = sites.summary(**{"model": "auto", "learning_rate": None} | config)
    write_schema(sites.record.job.schema, tmp_path / "schema.json")
    RunFolder(tmp_path).write_results(sites.record)
    assert "model" in config or summary["trees"]["count"] > 64
    frame = table(2)
    frame.loc[::5, "sex"], frame.loc[1::5, "sex"], frame.loc[::4, "noise"] = "new", None, np.nan
    frame.loc[::6, "seen"], frame.loc[3, "age"] = pd.NaT, 1e9
    assert_predicts_alike(fedtab.load(tmp_path), frame, tmp_path)


@pytest.mark.thorough
@pytest.mark.parametrize("run", sorted(ROOT.glob("tests/stored/format-1/runs/*")))
def test_so_does_a_run_of_the_first_release(run, tmp_path):
    assert_predicts_alike(fedtab.load(run), pd.read_csv(run / "rows.csv"), tmp_path)
