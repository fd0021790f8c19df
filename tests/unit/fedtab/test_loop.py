"""The compiled loop against `model.fit` on the same batches."""

import keras
import numpy as np
import pytest

from fedtab.data.inputs import Rows
from fedtab.networks.blueprint import Blueprint
from fedtab.networks.flat import FlatModel, flatten, unflatten
from fedtab.networks.learner import Learner, build
from fedtab.networks.loop import Descent
from fedtab.protocol.rounds import Prototypes
from fedtab.tasks.regression import Regression

BATCH = 4


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr("fedtab.networks.loop._CHUNK_BATCHES", 128)


def table(count, outputs):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((count, 5), np.float32)
    return Rows(x, x[:, 0] * x[:, 1] if outputs == 1 else x[:, :outputs].argmax(1).astype("f4"))


def in_order(count, epochs=1):
    return [np.arange(i, min(i + BATCH, count)) for i in range(0, count, BATCH)] * epochs


def fit(learner, rows, batches, descent=None, seed=0):
    weights, rng = learner.initial_weights(0), np.random.default_rng(seed)
    return learner.loop.fit(weights, rows, batches, descent or Descent(0.01), rng)


@pytest.fixture(scope="module")
def learner():
    return Learner(Blueprint("mlp", 5, 3, (6,), tracks_gradient=True), BATCH)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("blueprint", "count"),
    [
        (Blueprint("mlp", 5, 3, (8, 4)), 267),  # Two chunks, and a short batch in each epoch.
        (Blueprint("mlp", 5, 1, (8,), task=Regression), 21),
        (Blueprint("tests.networks:normalised", 5, 3), 23),
        # XLA has its own random numbers, so the masks are equal only where both sides use it.
        (Blueprint("tests.networks:with_dropout", 5, 3), 24),
    ],
    ids=["classes", "regression", "batch norm and L2", "dropout"],
)
def test_the_loop_gives_what_fit_gives_on_the_same_batches(blueprint, count):
    rows, learner = table(count, blueprint.outputs), Learner(blueprint, BATCH)
    ours = fit(learner, rows, in_order(count, epochs=2))

    model = build(blueprint)
    flat, weights = FlatModel(model), learner.initial_weights(0)
    seeded = flat.buffers(weights, np.random.default_rng(0))
    values = unflatten(weights[: flat.trainable_size], model.trainable_variables) + seeded
    variables = model.trainable_variables + model.non_trainable_variables
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
    classes = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    loss = classes if blueprint.outputs > 1 else "mse"
    model.compile(keras.optimizers.Adam(0.01), loss, jit_compile="dropout" in blueprint.model)
    history = model.fit(rows.x, rows.y, batch_size=BATCH, epochs=2, shuffle=False, verbose=0)

    assert np.abs(ours.weights - weights).max() > 0.05
    np.testing.assert_allclose(ours.weights, flatten(flat.variables), atol=1e-4)
    assert ours.loss == pytest.approx(np.mean(history.history["loss"]), rel=1e-4)


def test_one_compilation_serves_every_number_of_rows(learner):
    for count in (1, 4, 7, 600):
        fit(learner, table(count, 3), in_order(count))
    assert learner.loop._compiled.experimental_get_tracing_count() == 1
    assert learner.loop._plain.experimental_get_tracing_count() == 0


def test_l2_and_the_control_variate_join_the_first_gradient(learner):
    rows, start = table(4, 3), learner.initial_weights(0)
    result = fit(
        learner,
        rows,
        in_order(4),
        Descent(0.01, l2=2.0, proximal_mu=0.5, control_variate=np.float32(0.25)),
    )
    gradient = result.gradient + 2 * start + 0.25
    # Adam's first step is the learning rate, against the gradient's sign.
    np.testing.assert_allclose(result.weights, start - 0.01 * np.sign(gradient), atol=1e-4)
    np.testing.assert_allclose(result.second_moment, gradient**2, rtol=1e-3, atol=1e-8)


def test_shared_second_moments_make_the_step_proportional_to_the_gradient(learner):
    rows, start = table(4, 3), learner.initial_weights(0)
    descent = Descent(0.01, second_moment=np.full_like(start, 100), moment_steps=10_000)
    result = fit(learner, rows, in_order(4), descent)
    np.testing.assert_allclose(result.weights, start - 0.01 * result.gradient / 10, atol=1e-6)


def test_embeddings_are_drawn_only_toward_known_prototypes():
    learner, rows = Learner(Blueprint("mlp", 5, 3, (6,), embeds=True), BATCH), table(40, 3)
    means = np.full((3, 6), 2, np.float32)

    def trained(prototypes):
        return fit(
            learner,
            rows,
            in_order(40, 10),
            Descent(0.01, prototype_weight=0.1, prototypes=prototypes),
        ).weights

    def gap(weights):
        return np.square(learner.embed(weights, rows.x) - 2).mean()

    free = trained(None)
    np.testing.assert_array_equal(trained(Prototypes(means, np.zeros(3, np.int64))), free)
    assert gap(trained(Prototypes(means, np.full(3, 9)))) < 0.9 * gap(free)


@pytest.mark.thorough
@pytest.mark.parametrize("extra", ["tracks_gradient", "embeds"])
def test_microbatches_add_up_to_the_steps_of_whole_batches(monkeypatch, extra):
    blueprint, rows = Blueprint("mlp", 5, 3, (6,), **{extra: True}), table(23, 3)
    batches = np.split(np.arange(23), [10, 20]) * 20  # Over two chunks, and one batch is short.
    descent = Descent(
        0.01, prototype_weight=0.1, prototypes=Prototypes(np.ones((3, 6), "f4"), np.full(3, 9))
    )
    whole = fit(Learner(blueprint, 10), rows, batches, descent)

    monkeypatch.setattr("fedtab.networks.flat.MOST_ACTIVATIONS", 4 * (5 + 6 + 3))
    learner = Learner(blueprint, 10)
    assert learner.most_rows == 4
    split = fit(learner, rows, batches, descent)

    for name in ("weights", "loss", "second_moment", "gradient"):
        np.testing.assert_allclose(getattr(split, name), getattr(whole, name), atol=1e-5)


def test_a_short_batch_of_a_users_model_takes_a_vector_and_then_none():
    learner, rows = Learner(Blueprint("tests.networks:normalised", 5, 3), BATCH), table(3, 3)
    zeros = np.zeros(learner.trainable_size, np.float32)
    first = fit(learner, rows, in_order(3), Descent(0.01, control_variate=zeros))
    np.testing.assert_array_equal(fit(learner, rows, in_order(3)).weights, first.weights)
