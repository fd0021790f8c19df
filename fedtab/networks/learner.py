"""One network with its compiled code: make weights, train them, predict with them, export them."""

import math
import os
import random
import tempfile
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fedtab.networks.architectures import Blueprint, build, penalties
from fedtab.networks.flat import FlatModel, flatten, unflatten
from fedtab.networks.loop import Loop
from fedtab.plan import Plan
from fedtab.rounds import Floats
from fedtab.schema import Schema

_PREDICTION_ROWS = 2048


class Learner:
    """Holds no weights of its own, so it can serve any round of any run with its blueprint."""

    def __init__(self, blueprint: Blueprint, batch_size: int, strategy: str = "fedavg") -> None:
        _use_one_thread()
        self._blueprint = blueprint
        self._keras_model = _build_seeded(blueprint, 0)
        self._model = FlatModel(self._keras_model, embedding=strategy == "fedproto")
        self.trainable_size = self._model.trainable_size
        self.loop = Loop(
            self._model,
            blueprint.outputs,
            batch_size,
            may_pad=":" not in blueprint.model,
            track_gradient=strategy == "scaffold",
        )

    def initial_weights(self, seed: int) -> Floats:
        model = _build_seeded(self._blueprint, seed) if seed else self._keras_model
        return flatten([variable.numpy() for variable in FlatModel(model).variables])

    @cached_property
    def penalties(self) -> Floats:
        """How strongly each trainable weight is drawn toward zero, before the plan's scale."""
        sizes = [math.prod(variable.shape) for variable in self._keras_model.trainable_weights]
        return np.repeat(np.array(penalties(self._keras_model), np.float32), sizes)

    def predict(self, weights: Floats, x: Floats) -> Floats:
        """[rows, classes] probabilities, or [rows, 1] standardised values for regression."""
        return self._apply(weights, x, 0, self._blueprint.outputs)

    def embed(self, weights: Floats, x: Floats) -> Floats:
        """[rows, embedding width]: what the last layer sees. For FedProto only."""
        return self._apply(weights, x, 1, self._model.embedding_width)

    def save(self, weights: Floats, path: Path) -> None:
        """Write a model that plain Keras loads, and that gives what `predict` gives."""
        variables = self._model.variables
        before = [variable.numpy() for variable in variables]
        model = self._keras_model
        if self._blueprint.outputs > 1:
            softmax = keras.layers.Softmax(name="fedtab_probabilities")
            model = keras.Model(model.inputs[0], softmax(model.outputs[0]))
        try:
            _assign(variables, unflatten(weights, variables))
            # Keras insists on its own suffix, and doesn't always report a full disk as such.
            with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
                model.save(Path(folder, "model.keras"))
                Path(folder, "model.keras").replace(path)
        finally:
            _assign(variables, before)

    def _apply(self, weights: Floats, x: Floats, output: int, width: int) -> Floats:
        trainable = tf.constant(weights[: self.trainable_size])
        buffers = self._model.buffers(weights, np.random.default_rng(0))
        result = np.empty((len(x), width), np.float32)
        for start in range(0, len(x), _PREDICTION_ROWS):
            part = slice(start, start + _PREDICTION_ROWS)
            result[part] = self._forward(trainable, buffers, tf.constant(x[part], "float32"))[
                output
            ]
        return result

    @cached_property
    def _forward(self) -> Any:
        """A plain graph: it takes any number of rows, and costs no compilation."""

        def forward(trainable: Any, buffers: list[Any], x: Any) -> tuple[Any, Any]:
            logits, hidden, _, _ = self._model(trainable, buffers, x, training=False)
            return tf.nn.softmax(logits) if self._blueprint.outputs > 1 else logits, hidden

        return tf.function(forward, autograph=False).get_concrete_function(
            tf.TensorSpec([self.trainable_size]),
            self._model.buffer_specs(),
            tf.TensorSpec([None, self._blueprint.width]),
        )


_cached_learner = lru_cache(maxsize=2)(Learner)


def learner_for(plan: Plan, schema: Schema) -> Learner:
    """The last two are kept, so a warm worker compiles nothing for a run like the one before."""
    strategy = plan.strategy if plan.strategy in ("fedproto", "scaffold") else "fedavg"
    return _cached_learner(Blueprint.of(plan, schema), plan.batch_size, strategy)


def _build_seeded(blueprint: Blueprint, seed: int) -> keras.Model:
    """Keras seeds its initialisers from Python's generator, and a user's code may use NumPy's.

    `keras.utils.set_random_seed` would also throw away what TensorFlow has compiled.
    """
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        return build(blueprint)
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _assign(variables: list[keras.Variable], values: list[Any]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def _use_one_thread() -> None:
    """Steps this small lose more to waking threads than they gain, and sites may share a host."""
    if "TF_NUM_INTRAOP_THREADS" not in os.environ:
        with suppress(RuntimeError):  # TensorFlow has already started.
            tf.config.threading.set_intra_op_parallelism_threads(1)
            tf.config.threading.set_inter_op_parallelism_threads(1)
