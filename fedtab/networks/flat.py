"""A Keras model as a pure function of flat vectors."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fedtab.base.arrays import Floats
from fedtab.errors import FedtabError
from fedtab.networks.footprint import MOST_ACTIVATIONS


class FlatModel:
    """Keras's variables are never written: all state comes in as arguments and goes back out.

    Besides its trainable weights a model has *buffers*: non-trainable weights, such as BatchNorm's
    statistics, which travel with the rest, and the seeds of layers like Dropout, which don't.
    """

    def __init__(self, model: keras.Model, embedding: bool = False) -> None:
        # The linear path's bias comes last, where the coordinator can find it.
        self._trainable = sorted(model.trainable_variables, key=lambda v: v.path == "linear/bias")
        self._buffers = list(model.non_trainable_variables)
        weights = {id(variable) for variable in model.non_trainable_weights}
        self._travels = [id(variable) in weights for variable in self._buffers]
        self.trainable_size = sum(math.prod(v.shape) for v in self._trainable)
        self.activations = _activations(model)
        """How many numbers one row becomes on its way through."""
        self.most_rows = max(1, MOST_ACTIVATIONS // self.activations)
        """To be sent through at one time."""
        self.embedding_width = 0
        self._model = model
        if embedding:
            hidden = _embedding(model)
            self.embedding_width = hidden.shape[-1]
            self._model = keras.Model(model.inputs[0], [model.outputs[0], hidden])

    @property
    def variables(self) -> list[keras.Variable]:
        """Those that the flat vector holds, in its order."""
        buffers = zip(self._buffers, self._travels, strict=True)
        return self._trainable + [variable for variable, travels in buffers if travels]

    def buffers(self, weights: Floats, rng: np.random.Generator) -> list[Any]:
        """The buffers' values: from the tail of `weights`, with new seeds from `rng`."""
        tail = iter(
            unflatten(weights[self.trainable_size :], self.variables[len(self._trainable) :])
        )
        return [
            tf.constant(next(tail) if travels else rng.integers(2**30, size=v.shape), v.value.dtype)
            for v, travels in zip(self._buffers, self._travels, strict=True)
        ]

    def join(self, trainable: Any, buffers: Sequence[Any]) -> Floats:
        """The flat vector again."""
        kept = [value for value, travels in zip(buffers, self._travels, strict=True) if travels]
        return flatten([trainable, *kept])

    def buffer_specs(self) -> list[tf.TensorSpec]:
        return [tf.TensorSpec(v.shape, v.value.dtype) for v in self._buffers]

    def cut(self, vector: Any) -> list[Any]:
        """A tensor for each trainable variable, from a flat vector or from one number for all."""
        if vector.shape.rank == 0:
            return [vector] * len(self._trainable)
        vector = tf.broadcast_to(vector, [self.trainable_size])  # A graph may not know its rank.
        pieces = tf.split(vector, [math.prod(v.shape) for v in self._trainable])
        return [tf.reshape(p, v.shape) for p, v in zip(pieces, self._trainable, strict=True)]

    def __call__(
        self, trainable: Sequence[Any], buffers: Sequence[Any], x: Any, training: bool
    ) -> tuple[Any, Any, list[Any], list[Any]]:
        """Return logits, embeddings (or None), the new buffers and the model's own losses."""
        mapping = list(zip(self._trainable + self._buffers, [*trainable, *buffers], strict=True))
        with keras.StatelessScope(mapping, collect_losses=True) as scope:
            result = self._model(x, training=training)
            losses = self._model.losses if training else []
        logits, hidden = result if self.embedding_width else (result, None)
        buffers = [scope.get_current_value(variable) for variable in self._buffers]
        return tf.cast(logits, tf.float32), hidden, buffers, losses


def flatten(values: Sequence[Any]) -> Floats:
    return np.concatenate([np.asarray(value, np.float32).ravel() for value in values])


def unflatten(weights: Floats, variables: Sequence[keras.Variable]) -> list[Any]:
    sizes = [math.prod(variable.shape) for variable in variables]
    if weights.shape != (sum(sizes),):
        raise FedtabError(
            "the weights don't fit the model. If the model's code has changed, start a new run."
        )
    pieces = np.split(weights, np.cumsum(sizes, dtype=int))
    return [p.reshape(v.shape).astype(v.dtype) for p, v in zip(pieces, variables, strict=False)]


def _activations(operation: Any) -> int:
    if isinstance(operation, keras.Model):
        return sum(map(_activations, getattr(operation, "operations", operation.layers)))
    outputs = [output for output in keras.tree.flatten(operation.output) if output is not None]
    return sum(math.prod(filter(None, output.shape[1:])) for output in outputs)


def _embedding(model: keras.Model) -> Any:
    """What the last Dense layer sees, or in the "auto" network the hidden path's last."""
    dense = [layer for layer in model.layers if isinstance(layer, keras.layers.Dense)]
    heads = [layer for layer in dense if layer.name == "hidden_head"] or dense[-1:]
    if not heads or len(heads[0].input.shape) != 2:
        raise FedtabError("this strategy needs a model that ends in a Dense layer.")
    return heads[0].input
