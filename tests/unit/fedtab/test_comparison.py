import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from fedtab.scoring.comparison import compare_accuracy, compare_auprc, compare_rmse
from fedtab.tasks import METRICS
from tests.records import predictions, schema_for


def compare(metric, rows, together, alone, rng):
    """Two models of these skills, on fresh rows."""
    if metric == "rmse":
        return compare_rmse(rng.normal(size=rows) / together, rng.normal(size=rows) / alone, rng)
    if metric == "accuracy":
        right = (rng.normal(size=rows) < skill / 2 for skill in (together, alone))
        return compare_accuracy(*right, rng)
    y = np.arange(10 * rows) < rows
    schema = schema_for(counts=(9, 1))
    return compare_auprc(y, *(predictions(schema, y, rng, s)[:, 1] for s in (together, alone)), rng)


@pytest.mark.parametrize("metric", ["accuracy", "rmse", "auprc"])
@pytest.mark.parametrize("rows", [6, 30])
def test_equally_good_models_seldom_get_a_verdict(metric, rows):
    rng = np.random.default_rng(0)
    verdicts = [compare(metric, rows, 1.3, 1.3, rng).verdict for _ in range(200)]
    assert verdicts.count("unclear") >= 0.92 * 200  # 95%, less two standard errors.


@pytest.mark.parametrize("metric", ["accuracy", "rmse", "auprc"])
def test_a_real_difference_is_found_either_way(metric):
    rng = np.random.default_rng(0)
    better, worse = compare(metric, 600, 2, 1, rng), compare(metric, 600, 1, 2, rng)
    assert (better.verdict, worse.verdict) == ("better", "worse")
    gain, loss = (METRICS[metric].gain(one.together, one.alone) for one in (better, worse))
    assert 0 < better.low < gain < better.high
    assert worse.low < loss < worse.high < 0


def test_a_few_wins_or_none_prove_nothing():
    rng, right = np.random.default_rng(0), np.ones(16, bool)
    # Four heads in a row come up one time in sixteen.
    assert compare_accuracy(right, np.arange(16) >= 4, rng).verdict == "unclear"
    same = compare_accuracy(right, right, rng)
    assert same.low < 0 < same.high


def test_pairing_finds_a_small_steady_gain():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=5000)
    assert compare_rmse(0.99 * errors, errors, rng).verdict == "better"
    assert compare_rmse(errors, errors, rng).verdict == "unclear"


def test_the_compared_auprcs_are_scikit_learns():
    rng = np.random.default_rng(0)
    y = rng.random(400) < 0.1
    together, alone = (y + rng.normal(size=(2, 400))).round(1)
    found = compare_auprc(y, together, alone, rng)
    assert found.together == pytest.approx(average_precision_score(y, together))
    assert found.alone == pytest.approx(average_precision_score(y, alone))
