"""Run folders as earlier releases wrote them. See tests/stored."""

import json
import shutil
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

import fedtab
from clientapp.evaluation.own_scores import kept_request
from clientapp.release.journal import Journal
from fedtab.base import codec
from fedtab.data.new_rows import RowReader
from fedtab.networks.blend import Blend
from fedtab.report import render
from fedtab.tasks.labelled import labelled_rows
from fedtab.training.learning import chosen
from serverapp.storage.checkpoint import Checkpoints
from serverapp.summary import summarise
from tests.e2e.harness import ROOT
from tests.masking import Wire
from tests.privacy import PrivateWire
from tests.tables import save

FINISHED = sorted(ROOT.glob("tests/stored/*/runs/*"))
INTERRUPTED = sorted(ROOT.glob("tests/stored/*/interrupted/*"))


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, item in pairs for key, leaf in leaves(item, (*path, name)).items()}


@pytest.mark.parametrize("run", FINISHED)
def test_the_model_and_the_checkpoints_weights_predict_what_they_did(run):
    rows, model = pd.read_csv(run / "rows.csv"), fedtab.load(run)
    if "p_yes" in rows:
        np.testing.assert_allclose(model.predict_proba(rows)[:, 1], rows.p_yes, atol=1e-4)
    else:
        np.testing.assert_allclose(model.predict(rows), rows.prediction, atol=1e-4)

    record = Checkpoints(run).load()
    x = labelled_rows(run / "rows.csv", RowReader(record.job.schema)).x
    predicted = Blend(record.job).predict(chosen(record.learning), x)
    np.testing.assert_allclose(predicted, model.outputs(x), atol=1e-4)


@pytest.mark.parametrize("run", FINISHED + INTERRUPTED)
def test_its_summary_keeps_every_figure_and_makes_a_report(run):
    stored = json.loads((run / "summary.json").read_text())
    old, new = leaves(stored), leaves(summarise(Checkpoints(run).load()))
    assert new.keys() >= old.keys()
    figures = {path: value for path, value in old.items() if not isinstance(value, str)}
    assert {path: new[path] for path in figures} == pytest.approx(figures)
    assert "What left each site" in render(stored)


@pytest.mark.parametrize("run", FINISHED + INTERRUPTED)
def test_no_part_of_the_checkpoint_is_dropped(run):
    with ZipFile(run / "checkpoint.zip") as archive:
        stored = leaves(json.loads(archive.read("structure.json")))
    again = leaves(json.loads(codec.encode(Checkpoints(run).load())["structure.json"]))
    assert again.keys() >= {path for path, value in stored.items() if value is not None}


def test_a_masked_run_resumes_under_its_sites_stored_identities(tmp_path):
    stored = ROOT / "tests" / "stored"
    shutil.copytree(stored / "format-1" / "tables", tmp_path / "data" / "client_data")
    for part in ("states", "interrupted/masked"):
        shutil.copytree(stored / "format-2" / part, tmp_path, dirs_exist_ok=True)
    (journal,) = map(Journal, tmp_path.glob("north/secrets/*.journal"))
    assert [entry.number for entry in journal.entries] == [1, 2, 3]
    before = json.loads((tmp_path / "summary.json").read_text())["secure_aggregation"]
    after = summarise(Wire(tmp_path, data=tmp_path / "data", min_cohort=2).resume())
    assert (after["rounds"], after["secure_aggregation"]["roster"]) == (5, before["roster"])


def test_a_private_run_resumes_on_its_sites_stored_ledgers(tmp_path):
    stored = ROOT / "tests" / "stored"
    shutil.copytree(stored / "format-1" / "tables", tmp_path / "data" / "client_data")
    for part in ("states", "interrupted/private"):
        shutil.copytree(stored / "format-3" / part, tmp_path, dirs_exist_ok=True)
    assert kept_request(tmp_path / "north" / "reports" / "1").chosen.round == 5
    wire = PrivateWire(tmp_path, data=tmp_path / "data", min_cohort=2)
    finished, _ = wire.ledger("north").charges
    record = wire.resume()
    # Another version may split the rows otherwise, so what was spent before it counts in full.
    assert 1.999 < wire.ledger("north").spent / finished.spending.cost < 3
    assert record.privacy.estimates


@pytest.mark.parametrize("run", ["format-1/interrupted/fedyogi", "format-4/runs/blend"])
def test_a_run_resumes_as_the_model_that_it_was(run, tmp_path):
    stored = ROOT / "tests" / "stored"
    shutil.copytree(stored / "format-1" / "tables", tmp_path / "data" / "client_data")
    shutil.copytree(stored / run, tmp_path, dirs_exist_ok=True)
    before = Checkpoints(tmp_path).load()
    wire = Wire(tmp_path, data=tmp_path / "data", secure_aggregation=False)
    after = wire.resume(num_server_rounds=len(before.rounds) + 2)
    assert (after.config.model, len(after.rounds)) == ("auto", len(before.rounds) + 2)
    old, new = before.learning.boosting, after.learning.boosting
    assert (old is None) == (new is None) == run.startswith("format-1")
    assert old is None or (len(new.forest) > len(old.forest) and new.forest.begins_with(old.forest))


def test_a_site_knows_its_rows_by_their_stored_hashes(tmp_path):
    stored = ROOT / "tests" / "stored"
    shutil.copytree(stored / "format-5" / "states", tmp_path, dirs_exist_ok=True)
    for table in (stored / "format-1" / "tables").iterdir():
        save(pd.read_csv(table)[::-1], tmp_path / "data" / "client_data" / table.name)
    earlier = Checkpoints(stored / "format-5" / "runs" / "retrained").load()
    wire = Wire(tmp_path, data=tmp_path / "data", secure_aggregation=False)
    wire.config = earlier.config
    record = wire.begin(earlier).record
    assert all(one.recall.same_test and not one.recall.new for one in record.profiles.values())
    assert not record.retraining.warnings
