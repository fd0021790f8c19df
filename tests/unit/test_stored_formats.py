"""Run folders as earlier releases wrote them, from synthetic tables. Never regenerate one."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedtab
from fedtab.encoding import labelled_rows
from fedtab.networks.learner import learner_for
from serverapp import learning
from serverapp.checkpoint import Checkpoints
from serverapp.report import render
from serverapp.summary import summarise

pytestmark = pytest.mark.parametrize("run", sorted(Path(__file__).with_name("stored").iterdir()))


def test_it_predicts_what_it_did(run):
    rows = pd.read_csv(run / "rows.csv")
    np.testing.assert_allclose(fedtab.load(run).predict_proba(rows)[:, 1], rows.p_yes, atol=1e-4)


def test_the_checkpoints_weights_still_fit_the_network(run):
    record = Checkpoints(run).load()
    job, weights = record.job, learning.chosen(record.learning, record.job.plan).weights
    rows = labelled_rows(run / "rows.csv", job.schema)
    predicted = learner_for(job.plan, job.schema).predict(weights, rows.x)
    np.testing.assert_allclose(predicted[:, 1], pd.read_csv(run / "rows.csv").p_yes, atol=1e-4)


def test_its_summary_keeps_every_key_and_makes_a_report(run):
    stored = json.loads((run / "summary.json").read_text())
    again = summarise(Checkpoints(run).load())
    assert again.keys() >= stored.keys()
    assert again["metrics"]["test"] == pytest.approx(stored["metrics"]["test"])
    assert "Did joining help?" in render(stored)
