"""`fedtab.train`, `check` and `load`, as far as they need no deployment."""

import json
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedtab
from fedtab.api.arguments import run_config
from fedtab.api.progress import Progress
from fedtab.base import extras
from serverapp.events import RoundScored
from tests import cohorts
from tests.e2e.harness import ROOT

RUN = ROOT / "tests" / "stored" / "format-4" / "runs" / "blend"
FRAMES = {"a": cohorts.binary(200), 7: cohorts.binary(200, 1)}


def test_config_takes_what_python_has():
    config = {
        "num_server_rounds": np.int32(5),
        "learning-rate": np.float32(0.1),
        "compare_local": np.True_,
        "hidden_layers": np.array([16, 8]),
        "ignore_columns": pd.Index(["a", "b c"]),
        "class_weights": {np.int64(1): 5, "<=50K": 0.5},
        "test_from": date(2024, 1, 31),
        "server_data": Path("here"),
        "patience": 0,
        "batch_size": None,
    }
    assert run_config(config) == {
        "num-server-rounds": 5,
        "learning-rate": 0.1,
        "compare-local": True,
        "hidden-layers": "16,8",
        "ignore-columns": "a,b c",
        "class-weights": "1=5,<=50K=0.5",
        "test-from": "2024-01-31",
        "server-data": "here",
        "patience": 0,
    }


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"data": None}, "give either data"),
        ({"on": "lab"}, "give either data"),
        ({"data": FRAMES["a"]}, "not DataFrame. To cut one into sites"),
        ({"data": {}}, "no sites"),
        ({"data": {"../a": FRAMES["a"]}}, "can't be a site's name"),
        ({"data": {"a": [1]}}, 'site "a" needs a DataFrame'),
        ({"data": {1: FRAMES["a"], "1": FRAMES["a"]}}, "another site's name"),
        ({"data": "-absent"}, "is not a data folder"),
        ({"config": {"num_rounds": 5}}, r"Did you mean num-server-rounds\?"),
        ({"config": {"min_sites": 1, "min-sites": 2}}, "twice"),
        ({"config": {"ignore_columns": ["a,b"]}}, "commas part its items"),
        ({"config": {"model": len}}, "module:name"),
        ({"on_round": []}, "must be a function"),
        ({"out": 5}, "out must be a path"),
        ({"out": RUN}, "already exists"),
    ],
)
def test_wrong_arguments_raise_a_usage_error_and_leave_nothing(
    tmp_path, monkeypatch, arguments, reason
):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(fedtab.UsageError, match=reason):
        fedtab.train(**{"data": FRAMES} | arguments)
    assert not [*tmp_path.iterdir()]


def test_check_finds_in_frames_what_it_finds_in_files(tmp_path):
    frames = {
        name: frame.astype({"sex": "category", "age": "Int64"}) for name, frame in FRAMES.items()
    }
    (tmp_path / "client_data").mkdir()
    for name, frame in FRAMES.items():
        frame.to_csv(tmp_path / "client_data" / f"{name}.csv", index=False)
    found = fedtab.check(frames)
    assert found and found.details == fedtab.check(tmp_path).details
    found = fedtab.check(FRAMES | {"c": FRAMES["a"].drop(columns="age")})
    assert not found and 'error: site "c": no column "age"' in repr(found)


def test_a_dict_is_one_row_and_a_list_of_them_is_several():
    run, rows = fedtab.load(RUN), pd.read_csv(RUN / "rows.csv")[:3]
    rows.loc[1, "a"] = np.nan
    records = [row.dropna().to_dict() for _, row in rows.iterrows()]
    np.testing.assert_array_equal(run.predict_proba(records), run.predict_proba(rows))
    assert run.predict(records[0]).tolist() == run.predict(rows.iloc[0]).tolist()
    assert run.predict(records[0]).tolist() == run.predict(rows)[:1].tolist()
    assert run.explain(records[0]).shape == (1, len(run.schema.features))
    for wrong in (rows.to_dict("list"), rows.to_numpy(), "rows.csv", [1]):
        with pytest.raises(fedtab.UsageError, match="DataFrame"):
            run.predict(wrong)


def test_a_notebook_shows_a_users_text_as_text(tmp_path):
    folder = shutil.copytree(RUN, tmp_path / "<i>")
    summary = json.loads((folder / "summary.json").read_text()) | {"label": "<script>"}
    (folder / "summary.json").write_text(json.dumps(summary))
    page = fedtab.load(folder)._repr_html_()
    assert "&lt;script&gt;" in page and "<i>" not in page and "<td>Test rows</td>" in page


def test_a_quiet_run_still_warns_and_calls_back(capsys):
    rows = []
    with Progress(False, rows.append) as progress, pytest.warns(UserWarning, match="odd"):
        progress(
            "RoundScored", vars(RoundScored(1, 5, 2, 2, 0.1, {"loss": 0.5}, {}, ["loss"], 0.6))
        )
        progress("Warned", {"text": "odd"})
    assert rows == [{"round": 1, "seconds": 0.1, "sites": 2, "train_loss": 0.6, "loss": 0.5}]
    assert capsys.readouterr() == ("", "")


def test_a_missing_extra_names_its_install_command():
    with pytest.raises(fedtab.UsageError, match=r"needs absent: pip install 'fedtab\[onnx\]'"):
        extras.require_extra("onnx", "--onnx", "json", "absent")
