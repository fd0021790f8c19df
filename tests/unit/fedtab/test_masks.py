"""The arithmetic of masked sums."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtab.errors import FedtabError
from fedtab.privacy.masks import agreement_key, digest, mask, request_digest
from fedtab.privacy.terms import MaskedSum, Terms
from fedtab.protocol.masking import Exchange, Masked
from fedtab.protocol.messages import Finish, Job, TableConfig, Train
from fedtab.protocol.plan import Plan
from fedtab.protocol.rounds import Assessment, Chosen, Instruction, Update
from fedtab.protocol.sums import ClearSum
from fedtab.scoring.scores import Scores, merge
from fedtab.scoring.thresholds import at_threshold, best_threshold
from fedtab.tasks import task_of
from fedtab.training import learning
from tests.records import predictions, schema_for, score, targets

SCHEMAS = [schema_for(), schema_for(("a", "b", "c")), schema_for(())]
WEIGHTS = np.linspace(-1, 1, 30, dtype=np.float32)


def job_for(schema):
    return Job(TableConfig("Label", None, (), (), 0), schema, Plan())


def round_for(schema=SCHEMAS[0]):
    return Train(job_for(schema), Instruction(1, WEIGHTS, second_moment=WEIGHTS**2))


def masked(terms, values, contexts=None):
    secrets = {name: digest(name) for name in values}
    keys = {n: agreement_key(s).public_key().public_bytes_raw().hex() for n, s in secrets.items()}
    replies = []
    for name, value in values.items():
        peers = {peer: key for peer, key in keys.items() if peer != name}
        context = (contexts or {}).get(name, b"")
        words = mask(terms.encoded(value), secrets[name], name, peers, context)
        replies.append(Masked(terms.exchange, words))
    return replies


def scores_of(schema, rows, rng, **how):
    y = targets(schema, rows, rng)
    return score(schema, y, predictions(schema, y, rng), **how)


@given(
    st.sampled_from(SCHEMAS),
    st.lists(st.integers(1, 10**7), min_size=2, max_size=16),
    st.integers(-8, 5),
    st.integers(0, 2**32),
)
def test_masked_totals_equal_plain_ones_within_rounding(schema, sizes, exponent, seed):
    rng = np.random.default_rng(seed)
    updates = {
        f"site {index:02}": Update(
            scores_of(schema, 40, rng, sharp=False) if rng.random() < 0.8 else None,
            WEIGHTS + rng.normal(0, 10.0**exponent, 30).astype(np.float32),
            rows,
            float(rng.exponential(10.0**exponent)),
            (10.0 ** rng.uniform(-14, 1.8, 30)).astype(np.float32),
        )
        for index, rows in enumerate(sizes)
    }
    terms = Terms(round_for(schema), Exchange(1, tuple(updates), sum(sizes) * 5 // 4, True))
    hidden, plain = MaskedSum(terms, masked(terms, updates)), ClearSum(updates)

    np.testing.assert_allclose(hidden.mean("weights"), plain.mean("weights"), 2e-7, 1e-11)
    moments = hidden.mean("second_moment"), plain.mean("second_moment")
    np.testing.assert_allclose(*moments, 2e-7, 3e-16)
    assert hidden.train_loss == pytest.approx(plain.train_loss, 1e-12, 1e-9)
    assert (hidden.validation is None) == (plain.validation is None)
    if plain.validation:
        task = task_of(schema)
        found, wanted = task.metrics(hidden.validation), task.metrics(plain.validation)
        assert task.validate_scores(hidden.validation)
        assert found.keys() == wanted.keys()
        for name in wanted.keys() - {"auroc", "auprc"}:
            assert found[name] == pytest.approx(wanted[name], abs=1e-8)


@pytest.mark.parametrize("sharpness", [1, 4])
@pytest.mark.parametrize("counts", [(1, 1), (50, 1), (1,) * 10, (1,) * 100])
@pytest.mark.parametrize(("final", "tolerances"), [(True, (0.001, 0.003)), (False, (0.005, 0.02))])
def test_areas_from_dense_histograms_are_close(counts, sharpness, final, tolerances):
    schema, rng = (
        schema_for(list(map(str, range(len(counts)))), counts=counts),
        np.random.default_rng(0),
    )
    y = targets(schema, 6000, rng)
    predicted = predictions(schema, y, rng, 1.5, sharpness)
    parts = {name: score(schema, y[i::3], predicted[i::3]) for i, name in enumerate("abc")}
    request = Finish(job_for(schema), Chosen(1, WEIGHTS), False)
    values = {name: Assessment(5, one) for name, one in parts.items()}
    if not final:
        request = Train(job_for(schema), Instruction(1, WEIGHTS, train=False))
        values = {name: Update(one) for name, one in parts.items()}
    terms = Terms(request, Exchange(1, tuple(parts), 1, True))
    found = task_of(schema).metrics(terms.scores(terms.added(masked(terms, values))))
    wanted = task_of(schema).metrics(merge(parts.values()))
    if len(counts) == 100 and not final:
        assert found.keys() == {"loss", "accuracy", "f1"}
        return
    for name, tolerance in zip(("auroc", "auprc"), tolerances, strict=True):
        assert found[name] == pytest.approx(wanted[name], abs=tolerance)


def test_importance_is_averaged_over_the_rows_that_measured_it():
    schema, rng = SCHEMAS[2], np.random.default_rng(0)
    found = {
        "a": Assessment(5, scores_of(schema, 10, rng), importance={"age": 1.0, "dose": -0.25}),
        "b": Assessment(5, scores_of(schema, 30, rng), importance={"age": 3.0}),
        "c": Assessment(5),
    }
    terms = Terms(
        Finish(job_for(schema), Chosen(1, WEIGHTS), False), Exchange(1, (*found,), 1, True)
    )
    total = terms.assessment(terms.added(masked(terms, found)))
    assert total.importance == {"age": 2.5, "dose": -0.25}


def test_an_outlier_s_loss_fits_beside_a_small_one():
    updates = {"a": Update(Scores(9, 1e15)), "b": Update(Scores(9, 0.25))}
    request = Train(job_for(SCHEMAS[2]), Instruction(1, WEIGHTS, train=False))
    terms = Terms(request, Exchange(1, ("a", "b"), 1, True))
    assert MaskedSum(terms, masked(terms, updates)).validation.loss == 1e15 + 0.25


@pytest.mark.parametrize(
    "wrong",
    [
        {"weights": WEIGHTS + 2**22},
        {"weights": WEIGHTS * np.nan},
        {"second_moment": WEIGHTS * np.inf},
        {"train_loss": 1e18},
        {"validation": Scores(9, 2.0**61)},
    ],
)
def test_what_could_overflow_is_refused_before_it_is_masked(wrong):
    terms = Terms(round_for(SCHEMAS[2]), Exchange(1, ("a", "b", "c"), 30, True))
    update = Update(None, WEIGHTS, 10, 1.0, WEIGHTS**2)
    assert terms.encoded(update).size == terms.size
    with pytest.raises(FedtabError, match="diverged"):
        terms.encoded(replace(update, **wrong))


def test_the_largest_terms_do_not_wrap_round_and_tiny_moments_stay_above_zero():
    moments = np.resize(np.float32([1e30, 1e-30]), 30)
    updates = dict.fromkeys("abc", Update(None, WEIGHTS - (2**22 - 2), 1, 1.0, moments))
    terms = Terms(round_for(), Exchange(1, ("a", "b", "c"), 3, False))
    total = MaskedSum(terms, masked(terms, updates))
    np.testing.assert_allclose(total.mean("weights"), updates["a"].weights)
    assert total.mean("second_moment")[0] == 64
    assert 0 < total.mean("second_moment")[1] < 1e-16


def test_unequal_contexts_and_a_missing_site_give_garbage():
    updates = dict.fromkeys("abc", Update(None, WEIGHTS, 10, 1.0, WEIGHTS**2))
    terms = Terms(round_for(), Exchange(1, ("a", "b", "c"), 30, False))
    for replies in masked(terms, updates, {"c": b"other"}), masked(terms, updates)[:2]:
        with pytest.raises(FedtabError, match="didn't cancel"):
            MaskedSum(terms, replies)


def test_a_request_s_digest_covers_all_of_it_but_when_to_stop():
    request = round_for()

    def with_plan(**changes):
        return replace(request, job=replace(request.job, plan=Plan(**changes)))

    def with_instruction(**changes):
        return replace(request, instruction=replace(request.instruction, **changes))

    assert request_digest(with_plan(rounds=99, patience=7)) == request_digest(request)
    others = [
        request,
        with_plan(batch_size=31),
        with_plan(learning_rate=np.nextafter(0.001, 1)),
        with_instruction(weights=np.nextafter(WEIGHTS, 2)),
        with_instruction(averaged=WEIGHTS),
        round_for(SCHEMAS[1]),
    ]
    assert len(set(map(request_digest, others))) == len(others)
    assert digest("ab", "c") != digest("a", "bc")


def test_the_best_round_s_confusion_is_that_of_the_threshold():
    schema, rng = schema_for(counts=(95, 5)), np.random.default_rng(0)
    y = targets(schema, 3000, rng)
    predicted = predictions(schema, y, rng, 1.2)
    scores = score(schema, y, predicted)
    wanted = score(schema, y, predicted, threshold=best_threshold(scores)).confusion.counts.tolist()
    assert wanted != scores.confusion.counts.tolist()
    found = at_threshold(scores, best_threshold(scores))
    assert found.confusion.counts.tolist() == pytest.approx(wanted, abs=2)


@pytest.mark.parametrize(
    ("rounds", "best"),
    [
        ("abcd 5, abcd 4, abcd 6, abc 1, abcd 5", 2),  # It isn't better for a hard site's absence.
        ("abcd 5, abcd 4, abcd 6, abc 3, abc 2", 5),  # A site is gone for good.
        ("abc 9, abcd 5, abcd 4, abcd 6, abc 3", 3),  # Beating a round of long ago is no feat.
        ("abc 5, abd 6, acd 7", 3),  # With nothing to compare, the last round counts.
    ],
)
def test_rounds_are_compared_only_on_equal_cohorts(rounds, best):
    state = learning.start(Plan(), WEIGHTS, 30)
    for number, (cohort, loss) in enumerate(map(str.split, rounds.split(", ")), 1):
        request = Train(job_for(SCHEMAS[2]), Instruction(number, WEIGHTS, train=False))
        terms = Terms(request, Exchange(number, tuple(cohort), 1, True))
        updates = dict.fromkeys(cohort, Update(Scores(10, 10 * float(loss))))
        total = MaskedSum(terms, masked(terms, updates))
        state = learning.observe(replace(state, round=number), Plan(), total)
    assert state.best.round == best
