from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from fedtab.base import codec
from fedtab.errors import FedtabError
from fedtab.scoring.ranking import Tally
from fedtab.scoring.scores import Scores, merge
from fedtab.scoring.thresholds import best_threshold
from fedtab.tasks import task_of
from serverapp.sites.validation import validate_scores
from tests.records import measure, predictions, profile_of, schema_for, score, targets


def plausible(scores, schema, rows):
    with suppress(FedtabError):
        validate_scores(scores, task_of(schema), profile_of(rows))
        return True
    return False


def merged(schema, y, predicted, sites=3, threshold=None):
    """Score uneven shares of the rows apart, and merge what arrives over the wire."""
    cuts = (len(y) * np.linspace(0, 1, sites + 1)[1:-1] ** 2).astype(int)
    parts = zip(np.split(y, cuts), np.split(predicted, cuts), strict=True)
    sent = [score(schema, *part, threshold=threshold) for part in parts]
    assert all(plausible(scores, schema, len(y)) for scores in sent if scores)
    return merge(codec.decode(Scores, codec.encode(scores)) for scores in sent if scores)


def assert_areas_match(found, y, predicted):
    classes = [1] if predicted.shape[1] == 2 else np.unique(y).astype(int)
    for name, area in (
        ("auroc", reference.roc_auc_score),
        ("auprc", reference.average_precision_score),
    ):
        pooled = np.mean([area(y == index, predicted[:, index]) for index in classes])
        assert found[name] == pytest.approx(pooled, abs=0.001)


@pytest.mark.parametrize(
    ("counts", "rows", "skill", "sharpness"),
    [
        pytest.param((1, 1), 60, 1, 1, id="tiny"),
        pytest.param((1, 1), 100_000, 0.5, 1, id="large"),
        pytest.param((99, 1), 800, 1.5, 1, id="a few positives"),
        pytest.param((999, 1), 100_000, 1.5, 1, id="one in a thousand"),
        pytest.param((9, 1), 10_000, 1.5, 30, id="saturated at 0 and 1"),
        pytest.param((1, 1), 600, 1, 0.01, id="all near one half"),
        pytest.param((50, 30, 19, 1), 10_000, 1, 1, id="skewed classes"),
        pytest.param((1,) * 10, 3000, 2, 20, id="saturated classes"),
        pytest.param((1,) * 1000, 300, 2, 1, id="a thousand classes, most absent"),
    ],
)
def test_merged_metrics_match_scikit_learn_on_the_pooled_rows(counts, rows, skill, sharpness):
    schema = schema_for([str(index) for index in range(len(counts))], counts=counts)
    rng = np.random.default_rng(0)
    y = targets(schema, rows, rng)
    predicted = predictions(schema, y, rng, skill, sharpness)

    found = task_of(schema).metrics(merged(schema, y, predicted))

    assert_areas_match(found, y, predicted)
    decided, average = predicted.argmax(axis=1), "binary" if len(counts) == 2 else "macro"
    assert found["accuracy"] == pytest.approx(np.mean(decided == y))
    assert found["f1"] == pytest.approx(reference.f1_score(y, decided, average=average))
    loss = reference.log_loss(y, predicted, labels=range(len(counts)))
    assert found["loss"] == pytest.approx(loss, rel=1e-4)


@given(
    st.lists(st.tuples(st.booleans(), st.sampled_from([0, 1e-30, 0.2, 0.5, 1 - 1e-7, 1]))),
    st.integers(1, 5),
)
def test_ties_count_as_in_scikit_learn(rows, sites):
    y, positive = np.array([(0, 0.5), (1, 0.5), *rows], np.float32).T
    predicted = np.column_stack([1 - positive, positive])
    assert_areas_match(
        task_of(schema_for()).metrics(merged(schema_for(), y, predicted, sites)), y, predicted
    )


def test_regression_metrics_are_in_the_targets_units():
    schema, rng = schema_for(()), np.random.default_rng(0)
    y = targets(schema, 500, rng) + 0.3
    predicted = predictions(schema, y, rng)
    found = task_of(schema).metrics(merged(schema, y, predicted))
    true, guess = (150 + 40 * values.astype(float) for values in (y, predicted[:, 0]))
    assert found["rmse"] == pytest.approx(reference.root_mean_squared_error(true, guess))
    assert found["mae"] == pytest.approx(reference.mean_absolute_error(true, guess))
    assert found["r2"] == pytest.approx(reference.r2_score(true, guess))


def test_undefined_metrics_are_left_out():
    one_class = measure(schema_for(), np.zeros(9), np.tile([0.9, 0.1], (9, 1)))
    assert one_class.keys() == {"loss", "accuracy"}
    constant = measure(schema_for(()), np.full(9, 0.1), np.zeros((9, 1)))
    assert constant.keys() == {"loss", "rmse", "mae"}
    assert score(schema_for(), np.zeros(0), np.zeros((0, 2))) is None
    assert merge([None, None]) is None


def test_no_scores_describe_fewer_rows_than_the_policy_allows():
    y, predicted = np.arange(5.0), np.zeros((5, 1))
    assert score(schema_for(()), y, predicted, min_count=5)
    assert score(schema_for(()), y, predicted, min_count=6) is None
    one_claim = np.array([0.0] * 40 + [7.25])
    assert score(schema_for(()), one_claim, np.zeros((41, 1)), min_count=5, sharp=False) is None


def test_the_scores_of_a_model_of_one_column_are_pooled():
    schema, rng = schema_for(columns=["age"]), np.random.default_rng(0)
    y = targets(schema, 200, rng)
    predicted = predictions(schema, y, rng, 1)
    scores = score(schema, y, predicted, min_count=5, sharp=False)
    assert scores.histogram.counts.min() >= 5
    pooled = reference.roc_auc_score(y, predicted[:, 1])
    assert task_of(schema).metrics(scores)["auroc"] == pytest.approx(pooled, abs=0.01)


@pytest.mark.parametrize("classes", [2, 10, 1000])
def test_a_rounds_scores_stay_small(classes):
    schema, rng = schema_for([str(index) for index in range(classes)]), np.random.default_rng(0)
    y = targets(schema, 3000, rng)
    scores = score(schema, y, predictions(schema, y, rng), min_count=5, sharp=False)
    assert sum(map(len, codec.encode(scores).values())) < 16_000


def test_a_rounds_wide_bands_give_nearly_the_same_areas():
    schema, rng = schema_for(counts=(98, 2)), np.random.default_rng(0)
    y = targets(schema, 3000, rng)
    predicted = predictions(schema, y, rng, 1.5)
    wide, sharp = (score(schema, y, predicted, min_count=5, sharp=s) for s in (False, True))
    assert wide.histogram.keys.size < sharp.histogram.keys.size / 2
    metrics = task_of(schema).metrics
    assert metrics(wide) == pytest.approx(metrics(sharp), abs=0.005)


def test_the_threshold_has_the_best_f1_only_for_rare_positives():
    rng = np.random.default_rng(0)
    rare, even = schema_for(counts=(98, 2)), schema_for()
    y = targets(rare, 3000, rng)
    predicted = predictions(rare, y, rng, 1.2)
    threshold = best_threshold(merged(rare, y, predicted))
    precision, recall, _ = reference.precision_recall_curve(y, predicted[:, 1])
    best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-9))
    assert task_of(rare).metrics(merged(rare, y, predicted, threshold=threshold))[
        "f1"
    ] == pytest.approx(best)
    y = targets(even, 300, rng)
    assert best_threshold(score(even, y, predictions(even, y, rng))) == 0.5
    assert best_threshold(score(schema_for(()), y, y[:, None])) is None


def test_impossible_scores_are_not_plausible():
    schema, y = schema_for(), np.array([0, 0, 1, 1, 1])
    good = score(schema, y, predictions(schema, y, np.random.default_rng(0)))
    assert plausible(good, schema, 5)
    assert not plausible(good, schema, 4)
    assert not plausible(good, schema_for(()), 5)
    assert not plausible(score(schema, y, np.full((5, 2), np.nan)), schema, 5)
    for change in (
        {"rows": 4},
        {"classes": 3},
        {"confusion": None},
        {"confusion": Tally(np.uint8([4]), np.uint8([5]))},
        {"confusion": Tally(np.uint8([0, 1]), np.int8([6, -1]))},
        {"confusion": Tally(np.uint8([[0]]), np.uint8([[5]]))},
        {"histogram": Tally(np.uint8([2, 1]), np.uint8([2, 3]))},
        {"histogram": Tally(np.uint8([]), np.uint8([]))},
    ):
        assert not plausible(replace(good, **change), schema, 5), change
