"""One network with its compiled code: make weights, train them, and predict with them."""

import math
import os
import random
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from fedtab.base.arrays import Floats
from fedtab.data.inputs import Matrix
from fedtab.data.schema import Schema
from fedtab.networks import footprint
from fedtab.networks.auto import build_auto
from fedtab.networks.blueprint import PRIVATE, Blueprint
from fedtab.networks.custom import build_custom
from fedtab.networks.flat import FlatModel, flatten, unflatten
from fedtab.networks.loop import Loop
from fedtab.networks.per_row import PerRow
from fedtab.networks.private import build_private
from fedtab.protocol.plan import Plan

_LARGEST_LOGIT = 20.0


class Learner:
    """Holds no weights of its own, so it can serve any round of any run with its blueprint."""

    def __init__(self, blueprint: Blueprint, batch_size: int) -> None:
        _use_one_thread()
        self._blueprint = blueprint
        footprint.require_room(footprint.of_blueprint(blueprint, batch_size))
        self._keras_model = _build_seeded(blueprint, 0)
        self._model = FlatModel(self._keras_model, blueprint.embeds)
        self.trainable_size, self.variables = self._model.trainable_size, self._model.variables
        self.most_rows = min(footprint.PREDICTION_ROWS, self._model.most_rows)
        """To be predicted for at one time."""
        if blueprint.is_custom:  # Its size is known only now, and its batches are never split.
            activations = batch_size * self._model.activations
            footprint.require_room(footprint.of_network(self.trainable_size, activations))
        self.loop = Loop(self._model, blueprint, batch_size)

    def initial_weights(self, seed: int) -> Floats:
        model = _build_seeded(self._blueprint, seed) if seed else self._keras_model
        return flatten([variable.numpy() for variable in FlatModel(model).variables])

    def by_path(self, **values: float) -> Floats:
        """A value per trainable weight, by the first word of its layer's name. 0 if a bias."""
        kernels = {
            id(layer.trainable_weights[0]): values[layer.name.partition("_")[0]]
            for layer in self._keras_model.layers
            if layer.trainable_weights
        }
        variables = self._model.variables
        each = np.array([kernels.get(id(variable), 0) for variable in variables], np.float32)
        return np.repeat(each, [math.prod(variable.shape) for variable in variables])

    def rescaled(self, weights: Floats, slope: float, shift: float) -> Floats:
        """The log-odds of the second of two classes, times `slope` and plus `shift`.

        For a private run's "auto" model, and for "linear".
        """
        is_output = self.by_path(linear=1, head=1, hidden=0) > 0
        is_output[-2:] = True
        weights = np.where(is_output, weights * np.float32(slope), weights)
        weights[-1] += shift
        return weights

    def predict(self, weights: Floats, x: Matrix) -> Floats:
        """[rows, outputs], after the task's link."""
        return self._apply(weights, x, 0, self._blueprint.outputs)

    def embed(self, weights: Floats, x: Matrix) -> Floats:
        """[rows, embedding width]: what the last layer sees. Only if it `embeds`."""
        return self._apply(weights, x, 1, self._model.embedding_width)

    def logits(self, weights: Floats, x: Matrix) -> Floats:
        return self._apply(weights, x, 2, self._blueprint.outputs)

    def stock_model(self, weights: Floats) -> keras.Model:
        """A copy with stock layers alone, which gives `logits`."""
        model = _build_seeded(replace(self._blueprint, dropout=0.0, noise=0.0), 0)
        variables = FlatModel(model).variables
        for variable, value in zip(variables, unflatten(weights, variables), strict=True):
            variable.assign(value)
        return model

    @cached_property
    def per_row(self) -> PerRow:
        """Refuses a model whose rows' gradients it can't clip."""
        return PerRow(_build_seeded(self._blueprint, 0), self._blueprint)

    def _apply(self, weights: Floats, x: Matrix, output: int, width: int) -> Floats:
        trainable = tf.constant(weights[: self.trainable_size])
        buffers = self._model.buffers(weights, np.random.default_rng(0))
        result = np.empty((len(x), width), np.float32)
        for start in range(0, len(x), self.most_rows):
            part = slice(start, start + self.most_rows)
            rows = tf.constant(np.asarray(x[part]), "float32")
            result[part] = self._forward(trainable, buffers, rows)[output]
        return result

    @cached_property
    def _forward(self) -> Any:
        """A plain graph: it takes any number of rows, and costs no compilation."""
        link = self._blueprint.task.link()

        def forward(trainable: Any, buffers: list[Any], x: Any) -> tuple[Any, Any, Any]:
            variables = self._model.cut(trainable)
            logits, hidden, _, _ = self._model(variables, buffers, x, training=False)
            return link(logits) if link else logits, hidden, logits

        return tf.function(forward, autograph=False).get_concrete_function(
            tf.TensorSpec([self.trainable_size]),
            self._model.buffer_specs(),
            tf.TensorSpec([None, self._blueprint.width]),
        )


_cached_learner = lru_cache(maxsize=2)(Learner)


def learner_for(plan: Plan, schema: Schema) -> Learner:
    """The last two are kept, so a warm worker compiles nothing for a run like the one before."""
    return _cached_learner(Blueprint.of(plan, schema), plan.batch_size)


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


def _use_one_thread() -> None:
    """Steps this small lose more to waking threads than they gain, and sites may share a host."""
    if "TF_NUM_INTRAOP_THREADS" not in os.environ:
        with suppress(RuntimeError):  # TensorFlow has already started.
            tf.config.threading.set_intra_op_parallelism_threads(1)
            tf.config.threading.set_inter_op_parallelism_threads(1)


def build(blueprint: Blueprint) -> keras.Model:
    if not blueprint.offsets:
        return _network(blueprint)
    network = _network(replace(blueprint, outputs=1))
    shared = keras.ops.clip(network.outputs[0], -_LARGEST_LOGIT, _LARGEST_LOGIT)
    # Stock Keras has no layer that is only a bias.
    offsets = layers.Dense(blueprint.outputs, kernel_initializer="zeros", name="linear_offsets")
    logits = shared + offsets(shared * 0)
    offsets.bias.assign(blueprint.offsets)
    return keras.Model(network.inputs[0], logits)


def _network(blueprint: Blueprint) -> keras.Model:
    if blueprint.model == "auto":
        return build_auto(blueprint)
    if blueprint.model == PRIVATE:
        return build_private(blueprint)
    if blueprint.is_custom:
        return build_custom(blueprint.model, blueprint.width, blueprint.outputs)
    hidden = rows = keras.Input((blueprint.width,), name="rows")
    if blueprint.model == "linear":
        linear = layers.Dense(blueprint.outputs, kernel_initializer="zeros", name="linear")
        return keras.Model(rows, linear(rows))
    for units in blueprint.hidden_layers:
        hidden = layers.Dense(units, activation="relu")(hidden)
    return keras.Model(rows, layers.Dense(blueprint.outputs)(hidden))
