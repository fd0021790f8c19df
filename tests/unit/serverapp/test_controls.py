"""The threshold, class weights, strategies' constants and a user's own strategy."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from fedtab.data.new_rows import RowReader
from fedtab.errors import FedtabError, UsageError
from fedtab.networks.blend import Blend
from fedtab.report.wording import verdict
from fedtab.scoring.thresholds import ThresholdRule
from fedtab.strategies import configured
from fedtab.strategies.strategy import Strategy
from fedtab.tasks import task_of
from fedtab.tasks.labelled import labelled_rows
from fedtab.training.config import parse_config
from fedtab.training.learning import chosen
from serverapp.summary import summarise
from tests import cohorts
from tests.cohorts import Cohorts, chances, from_sites
from tests.privacy import PrivateWire
from tests.records import schema_for


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("kind", ["sensitivity", "precision"])
@pytest.mark.parametrize("target", [0.5, 0.8, 0.9])
def test_a_target_is_met_on_the_validation_rows_and_not_by_much(masked, kind, target):
    rng, task = np.random.default_rng(0), task_of(schema_for(("no", "yes")))
    p = chances(rng.normal(-2, 2.5, 1500))
    y = (rng.random(len(p)) < p[:, 1]).astype(np.float32)
    scores = from_sites(task, y, p, masked=masked, sharp=False)
    threshold, is_met = ThresholdRule(kind, target).applied(scores)
    named = p[:, 1] >= threshold
    reached = y[named].sum() / (y.sum() if kind == "sensitivity" else named.sum())
    assert is_met and target - 0.005 <= reached < target + 0.03


def test_a_target_that_no_threshold_reaches_is_told(tmp_path):
    frame = cohorts.binary(2000)
    sites = Cohorts(tmp_path, frame.assign(Label=np.random.default_rng(1).permutation(frame.Label)))
    summary = sites.summary(target_precision=0.99, num_server_rounds=2)
    assert summary["threshold_target"] == {"metric": "precision", "value": 0.99, "met": False}
    assert "misses a precision of 99.0%" in " ".join(verdict(summary))


@pytest.mark.parametrize("masked", [False, True])
def test_the_test_rows_are_decided_by_the_chosen_threshold(tmp_path, masked):
    frames = (cohorts.binary(1500, seed) for seed in range(3))
    sites = Cohorts(tmp_path, *frames, secure_aggregation=masked)
    found = sites.summary(target_sensitivity=0.95, secure_aggregation=masked)
    assert found["threshold"] < 0.4 and found["estimates"]["sensitivity"]["value"] > 0.9
    found = sites.summary(threshold=0.9, secure_aggregation=masked)
    assert found["threshold"] == 0.9 and found["estimates"]["sensitivity"]["value"] < 0.3


def test_a_private_run_takes_a_fixed_threshold(tmp_path):
    wire = PrivateWire(tmp_path)
    summary = summarise(wire.complete(wire.begin(threshold=0.123)))
    assert summary["threshold"] == 0.123 and "recall" in summary["metrics"]["test"]


@pytest.mark.parametrize(("model", "tolerance"), [("linear", 0.025), ("trees", 0.07)])
@pytest.mark.parametrize("weights", ["balanced", "1=4"])
def test_class_weights_do_what_scikit_learns_do(tmp_path, model, tolerance, weights):
    frames = [cohorts.binary(4000, seed) for seed in range(2)]
    frames = [frame[(frame.Label == 0) | (frame.index % 4 == 0)] for frame in frames]
    sites = Cohorts(tmp_path, *frames)
    rate = 0.01 if model == "linear" else None
    summary = sites.summary(
        class_weights=weights, model=model, learning_rate=rate, num_server_rounds=20
    )
    job, pooled = sites.record.job, pd.concat(frames)
    pooled.to_csv(tmp_path / "pooled.csv", index=False)
    rows = labelled_rows(tmp_path / "pooled.csv", RowReader(job.schema))
    reference = LogisticRegression(class_weight={1: 4} if "=" in weights else weights)
    wanted = reference.fit(np.asarray(rows.x), rows.y).predict_proba(np.asarray(rows.x))
    found = Blend(job).predict(chosen(sites.record.learning), rows.x)
    assert np.abs(found - wanted).mean() < tolerance and summary["threshold"] == 0.5
    assert found[:, 1].mean() > 1.7 * rows.y.mean()


@pytest.mark.parametrize(
    ("strategy", "usual", "other"),
    [
        ("fedprox", "proximal-mu=0.01", "proximal_mu=1"),
        ("fedadam", "eta=0.01,beta-1=0.9", "eta=0.1"),
        ("fedyogi", "tau=0.001", "beta-2=0.5"),
        ("trimmed-mean", "beta=0.2", "beta=0.4"),
        pytest.param(
            "fedproto", "prototype-weight=0.1", "prototype-weight=5", marks=pytest.mark.thorough
        ),
    ],
)
def test_a_strategys_constants_reach_training(tmp_path, strategy, usual, other):
    sites = Cohorts(tmp_path, *(cohorts.binary(100, seed) for seed in range(5)))
    model = {"model": "mlp", "hidden_layers": (4,)} if strategy == "fedproto" else {}

    def weights(options):
        run = sites.begin(strategy=strategy, strategy_options=options, num_server_rounds=3, **model)
        run.train()
        return run.record.learning.state.weights.tobytes()

    assert weights("") == weights(usual) != weights(other)


@dataclass(frozen=True)
class Cautious(Strategy):
    step: float = 0.5

    def aggregate(self, state, total):
        mean = super().aggregate(state, total)
        return replace(mean, weights=state.weights + self.step * (mean.weights - state.weights))


class Nosy(Strategy):
    sum_is_enough = False


OWN = "tests.unit.serverapp.test_controls"


def test_a_users_own_strategy_runs_with_its_own_constants(tmp_path):
    sites = Cohorts(tmp_path, *(cohorts.binary(200, seed) for seed in range(3)))
    found = sites.summary(strategy=f"{OWN}:Cautious", strategy_options="step=0")
    assert not sites.record.learning.state.weights.any() and "Cautious (step=0)" in found["plan"]
    with pytest.raises(UsageError, match="needs each site's own update"):
        sites.log.clear()
        sites.begin(strategy=f"{OWN}:Nosy", secure_aggregation=True)
    assert not sites.log


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("subprocess:Popen", "the app has no module"),
        (f"{OWN}:Cohorts", "defines no subclass"),
        (f"{OWN}:Strategy", "defines no subclass"),
    ],
)
def test_nothing_but_a_strategy_in_the_app_can_be_named(name, reason):
    with pytest.raises(FedtabError, match=reason):
        configured(name)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"threshold": 1}, "threshold must be a number between 0 and 1"),
        ({"threshold": 0.3, "target-precision": 0.9}, "Keep one of them"),
        ({"class-weights": "yes=0"}, "class-weights must be"),
        ({"class-weights": "yes:5"}, "class-weights must be"),
        ({"class-weights": "yes=2,yes=3"}, "class-weights must be"),
        ({"class-weights": 5}, "class-weights must be"),
        ({"strategy-options": "mu=1"}, '"fedavg" has no constants'),
        ({"strategy": "fedprox", "strategy-options": "mu=1"}, "proximal-mu"),
        ({"strategy": "fedadam", "strategy-options": "beta-1=2"}, "beta-1 must be a number from"),
        ({"epsilon": 1, "class-weights": "balanced"}, "epsilon doesn't work with class-weights"),
        ({"epsilon": 1, "target-sensitivity": 0.9}, "epsilon doesn't work with target-sens"),
        ({"track": "mlflow,http://host"}, "track must be any of"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(values, reason):
    with pytest.raises(UsageError, match=reason):
        parse_config(values)


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"class_weights": "sick=2"}, 'names "sick", but the classes are "0", "1"'),
        ({"class_weights": "balanced", "label": "age"}, "needs classes"),
        ({"target_sensitivity": 0.9, "label": "age"}, "target-sensitivity needs two classes"),
    ],
)
def test_one_that_doesnt_fit_the_label_is_refused_before_a_round(tmp_path, config, reason):
    with pytest.raises(FedtabError, match=reason):
        Cohorts(tmp_path, cohorts.binary(300)).begin(**config)
