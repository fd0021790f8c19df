"""Each strategy on a few tiny sites, against numbers worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fedtab.errors import FedtabError
from fedtab.protocol.plan import Plan
from fedtab.protocol.rounds import Instruction, Prototypes, Update
from fedtab.protocol.sums import ClearSum
from fedtab.scoring.scores import Scores
from fedtab.strategies import STRATEGIES
from fedtab.training import learning as coordinator
from fedtab.training.learning import hidden_penalty
from serverapp.sites.validation import validate_update
from tests.records import profile_of


def floats(*values):
    return np.array(values, np.float32)


def update(*weights, rows=10, **extras):
    return Update(None, floats(*weights), rows, **extras)


def after(plan, *rounds, start=(0, 0), trainable=2):
    learning = coordinator.start(plan, floats(*start), trainable)
    for updates in rounds:
        learning = coordinator.aggregate(learning, plan, ClearSum(updates))
    return learning


class HiddenSum(ClearSum):
    """Gives only what a masked sum could."""

    def __init__(self, updates):
        clear = ClearSum(updates)
        vars(self).update(vars(clear), by_site={}, mean=clear.mean)


@pytest.mark.parametrize("name", [name for name, one in STRATEGIES.items() if one.sum_is_enough])
def test_a_strategy_for_which_a_sum_is_enough_needs_no_sites_update(name):
    plan = Plan(strategy=name, rounds=3)
    updates = {
        "a": Update(Scores(10, 4.0), floats(1, 2), 10, 0.5),
        "b": Update(Scores(10, 6.0), floats(5, -2), 30, 0.7),
    }

    def outcome(kind):
        first = coordinator.start(plan, floats(0, 0), 2)
        *_, (last, _) = coordinator.rounds(first, plan, "ab", lambda _: kind(updates))
        return last.round, last.state.weights.tolist(), last.best.round

    assert outcome(HiddenSum) == outcome(ClearSum)


@pytest.mark.parametrize("strategy", ["fedavg", "fedprox"])
def test_weights_and_moments_are_averaged_by_rows(strategy):
    sites = {
        "a": update(1, 2, rows=10, second_moment=floats(4, 0)),
        "b": update(5, -2, rows=30, second_moment=floats(0, 8)),
    }
    state = after(Plan(strategy=strategy, shared_second_moment=True), sites).state
    assert state.weights.tolist() == [(10 * 1 + 30 * 5) / 40, (10 * 2 - 30 * 2) / 40]
    assert state.site_second_moment.tolist() == [1, 6]


def test_the_order_of_replies_does_not_matter():
    # Even in float64, this sum depends on its order.
    sites = {"a": update(1e30, 0), "b": update(1, 0), "c": update(-1e30, 0)}
    shuffled = {name: sites[name] for name in "acb"}
    assert after(Plan(), sites).state.weights[0] == after(Plan(), shuffled).state.weights[0]


@pytest.mark.parametrize(("strategy", "expected"), [("median", [3, 0]), ("trimmed-mean", [4, 1])])
def test_robust_strategies_ignore_an_outlier_whatever_its_rows(strategy, expected):
    sites = {"a": update(1, 5), "b": update(2, 0), "c": update(3, -1), "d": update(7, 4)}
    sites["e"] = update(1e9, -1e9, rows=10**6)
    # Without each end: (2, 3, 7) and (-1, 0, 4).
    assert after(Plan(strategy=strategy), sites).state.weights.tolist() == expected


@pytest.mark.parametrize("strategy", ["median", "trimmed-mean"])
def test_robust_strategies_average_two_sites(strategy):
    sites = {"a": update(1, 5), "b": update(2, 0)}
    assert after(Plan(strategy=strategy), sites).state.weights.tolist() == [1.5, 2.5]


@pytest.mark.parametrize(
    ("strategy", "squares"),
    [("fedadam", 0.99 * 0.04 + 0.01 * 1), ("fedyogi", 0.04 + 0.01 * 1)],
)
def test_server_optimisers_step_trainable_weights_and_average_the_rest(strategy, squares):
    plan = Plan(strategy=strategy)
    first = after(plan, {"a": update(1, 3), "b": update(3, 5)}, trainable=1)
    # The mean change is 2, so the momentum is 0.2 and the mean square 0.04.
    weight = 0.01 * 0.2 / (0.2 + 0.001)
    assert_allclose(first.state.weights, [weight, 4], rtol=1e-5)

    second = coordinator.aggregate(first, plan, ClearSum({"a": update(weight - 1, 7)}))
    momentum = 0.9 * 0.2 - 0.1 * 1
    expected = weight + 0.01 * momentum / (squares**0.5 + 0.001)
    assert_allclose(second.state.weights, [expected, 7], rtol=1e-5)


def test_scaffold_corrects_each_site_by_its_gap_to_the_mean_gradient():
    plan = Plan(strategy="scaffold")
    sites = {
        "a": update(0, 0, rows=10, gradient=floats(4, 0)),
        "b": update(0, 0, rows=30, gradient=floats(0, 4)),
    }
    sent = coordinator.instructions(after(plan, sites), plan, ["a", "b", "new"])
    # The mean gradient is (1, 3).
    assert {site: sent[site].control_variate.tolist() for site in sent} == {
        "a": [-3, 3],
        "b": [1, -1],
        "new": [0, 0],
    }


def test_prototypes_merge_by_class_count_and_outlive_their_sites():
    def report(means, counts):
        return update(
            0, 0, rows=99, prototypes=Prototypes(floats(*means)[:, None], np.array(counts))
        )

    plan = Plan(strategy="fedproto", classes=3)
    first = {"a": report([1, 7, 0], [30, 5, 0]), "b": report([5, 0, 0], [10, 0, 0])}
    merged = after(plan, first).state.prototypes
    assert merged.means.ravel().tolist() == [(30 * 1 + 10 * 5) / 40, 7, 0]
    assert merged.counts.tolist() == [40, 5, 0]

    without_a = after(plan, first, {"b": report([6, 0, 0], [10, 0, 0])})
    sent = coordinator.instructions(without_a, plan, ["b"])["b"].prototypes
    assert sent.means.ravel().tolist() == [6, 7, 0]
    assert sent.counts.tolist() == [10, 5, 0]


def test_the_scored_model_is_the_average_and_training_goes_on_from_the_latest():
    plan = Plan(averaging=1.0)  # A window of all rounds so far: the plain mean.
    learning = after(plan, *({"a": update(value, 0)} for value in (3, 6, 12)))
    sent = coordinator.instructions(learning, plan, ["a"])["a"]
    assert (sent.weights[0], sent.averaged[0]) == (12, 7)
    last = coordinator.instructions(learning, replace(plan, rounds=3), ["a"])["a"]
    assert (last.train, last.weights[0], last.averaged) == (False, 7, None)


def watch(plan, losses):
    """Run rounds whose weights are their number, with these validation losses by site."""
    learning = coordinator.start(plan, floats(0, 0), 2)
    for by_site in losses:
        total = ClearSum({site: Update(Scores(10, 10 * loss)) for site, loss in by_site.items()})
        learning = coordinator.observe(learning, plan, total)
        assert coordinator.observe(learning, plan, total) is learning
        if coordinator.finished(learning, plan):
            break
        learning = coordinator.aggregate(
            learning, plan, ClearSum({"a": update(learning.round + 1, 0)})
        )
    return learning


@pytest.mark.parametrize(("patience", "stop", "best"), [(2, 4, 2), (0, 6, 5)])
def test_the_best_round_is_chosen_and_never_the_untrained_model(patience, stop, best):
    plan = Plan(rounds=6, patience=patience)
    learning = watch(plan, [{"a": loss} for loss in (0.1, 0.9, 0.5, 0.6, 0.7, 0.4, 0.8)])
    choice = coordinator.chosen(learning)
    assert (learning.round, choice.round, choice.weights[0]) == (stop, best, best)


def test_a_round_does_not_win_because_a_hard_site_was_absent():
    plan = Plan(rounds=3)
    losses = [{}, {"easy": 0.2, "hard": 0.9}, {"easy": 0.3}, {"easy": 0.2, "hard": 1.0}]
    assert coordinator.chosen(watch(plan, losses)).round == 1


def test_without_validation_rows_the_last_round_is_chosen():
    plan = Plan(rounds=4, patience=1)
    assert coordinator.chosen(watch(plan, [{}] * 5)).round == 4


def test_divergence_everywhere_is_an_error_but_at_one_site_is_not():
    wild = update(1, 1, train_loss=1e12)
    assert after(Plan(), {"a": wild, "b": update(1, 1, train_loss=0.5)}).round == 1
    with pytest.raises(FedtabError, match=r"diverged in round 1.*learning-rate"):
        after(Plan(), {"a": wild, "b": wild})


def test_a_run_whose_loss_never_recovers_delivers_no_model():
    high, low = {"a": update(1, 1, train_loss=500)}, {"a": update(1, 1, train_loss=0.5)}
    assert coordinator.chosen(after(Plan(), high, low)).round == 2
    with pytest.raises(FedtabError, match="diverged: the loss never fell"):
        coordinator.chosen(after(Plan(), high, high))


PAIR = floats(1, 1)
PROTOTYPES = Prototypes(np.ones((2, 3), np.float32), np.array([5, 5]))
SENT = Instruction(1, PAIR, second_moment=PAIR, control_variate=PAIR, prototypes=PROTOTYPES)
VALID = Update(None, PAIR, 10, 0.5, PAIR, PAIR, PROTOTYPES)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"weights": floats(1, np.nan)}, "weights hold NaN"),
        ({"weights": floats(1, 1, 1)}, "wrong shape"),
        ({"weights": np.array([1e300, 1])}, "wrong shape: float64"),
        ({"weights": None}, "weights are missing"),
        ({"rows": 0}, "row count, 0, is impossible"),
        ({"rows": 11}, "row count, 11, is impossible"),
        ({"train_loss": np.inf}, "diverged"),
        ({"second_moment": floats(1, -1)}, "negative"),
        ({"second_moment": None}, "moments are missing"),
        ({"gradient": floats(np.inf, 1)}, "gradients hold NaN"),
        ({"prototypes": None}, "prototypes are missing"),
        ({"prototypes": replace(PROTOTYPES, counts=np.array([9, 9]))}, "counts are impossible"),
        ({"prototypes": replace(PROTOTYPES, counts=np.array([9]))}, "wrong shape"),
        ({"prototypes": replace(PROTOTYPES, means=np.ones((2, 4), "f4"))}, "wrong shape"),
    ],
)
def test_a_faulty_update_is_named(change, reason):
    validate_update(VALID, SENT, None, profile_of(10))
    with pytest.raises(FedtabError, match=reason):
        validate_update(replace(VALID, **change), SENT, None, profile_of(10))


@pytest.mark.parametrize(
    ("loss", "trivial_loss", "expected"),
    [(0.2, 0.7, 7), (0.6, 0.7, 12), (0.02, 0.056, 1), (0.015, 1, 0.1), (0, 1, 0.05)],
    ids=["noisy", "capped", "rare class", "clean", "all explained"],
)
def test_the_hidden_penalty_follows_what_is_unexplained(loss, trivial_loss, expected):
    plan = Plan(most_hidden_penalty=12, trivial_loss=trivial_loss)
    assert hidden_penalty(plan, 10, loss) == pytest.approx(expected)
