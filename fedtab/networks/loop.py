"""The training loop: many steps of Adam in one call, compiled once by XLA.

XLA compiles for fixed shapes. So the loop always takes a *chunk* of the same number of batches,
with a count of how many are real, and a short batch is padded with rows that weigh nothing. One
compilation then serves every number of rows, and a table is never copied whole.

A batch that would take too much memory goes through in *microbatches*, whose gradients add up to
one step.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from fedtab.base.arrays import Array, Floats
from fedtab.data.inputs import Rows, row_weights
from fedtab.networks.blueprint import Blueprint
from fedtab.networks.flat import FlatModel
from fedtab.protocol.rounds import Prototypes

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-7  # As in keras.optimizers.Adam.
_CHUNK_CELLS, _CHUNK_BATCHES = 2**19, 512


@dataclass(frozen=True)
class Descent:
    """Each gradient gains `l2 * weights + proximal_mu * (weights - start) + control_variate`."""

    learning_rate: float
    l2: Floats | float = 0.0
    proximal_mu: float = 0.0
    control_variate: Floats | None = None
    second_moment: Floats | None = None
    """For Adam to go on from..."""
    moment_steps: int = 0
    """...and the number of steps that it stands for."""
    prototypes: Prototypes | None = None
    prototype_weight: float = 0.0
    class_weights: tuple[float, ...] = ()


@dataclass(frozen=True)
class Fit:
    weights: Floats
    loss: float
    """The mean over the rows seen, as `model.fit` reports it."""
    second_moment: Floats
    gradient: Floats
    """The mean over the steps, of the loss alone. Empty unless the loop tracks it."""


class _State(NamedTuple):
    """The vectors are flat between calls, and a tensor for each variable within one."""

    trainable: Any
    buffers: list[Any]
    momentum: Any
    second_moment: Any
    gradient_sum: Any
    accumulated: Any
    """The gradient of the present batch's microbatches so far."""
    loss_sum: Any
    steps: Any


class _Microbatch(NamedTuple):
    rows: Array
    batch_rows: int
    is_last: bool


class _Settings(NamedTuple):
    learning_rate: Any
    decay: Any
    offset: Any
    """Each gradient gains `decay * weights + offset`."""
    moment_steps: Any
    prototypes: Any
    prototype_weights: Any
    """For each class, and 0 if it has no prototype."""


class Loop:
    """Gives what `model.fit` gives with Adam on the same batches.

    Padding is only right if rows don't affect each other, as they do in BatchNorm. For a user's
    model, a short batch goes through a plain graph of the same code, which takes any shape, and no
    batch is split.
    """

    def __init__(self, model: FlatModel, blueprint: Blueprint, batch_size: int) -> None:
        self._model = model
        self._outputs, self._row_losses = blueprint.outputs, blueprint.task.training_losses
        self._may_pad = not blueprint.is_custom
        self._accumulates = self._may_pad and batch_size > model.most_rows
        self._batch_size = model.most_rows if self._accumulates else batch_size
        self._track_gradient = blueprint.tracks_gradient
        self._compiled = tf.function(self._run, jit_compile=True, autograph=False)
        self._plain = tf.function(self._run, reduce_retracing=True, autograph=False)

    def fit(
        self,
        weights: Floats,
        rows: Rows,
        batches: Iterable[Array],
        descent: Descent,
        rng: np.random.Generator,
    ) -> Fit:
        """Take a step for each batch of row numbers. `rng` seeds Dropout and its like."""
        state, settings = self._start(weights, descent, rng), self._settings(descent, weights)
        length = max(1, min(_CHUNK_BATCHES, _CHUNK_CELLS // (self._batch_size * rows.x.shape[1])))
        seen = 0
        for chunk in self._chunks(batches, length):
            sizes = np.array([len(part.rows) for part in chunk])
            compiled = self._may_pad or sizes[0] == self._batch_size
            shape = (length, self._batch_size) if compiled else (1, sizes[0])
            real = np.zeros(shape, bool)
            real[: len(chunk)] = np.arange(shape[1]) < sizes[:, None]
            picks = np.full(shape, chunk[0].rows[0])
            picks[real] = np.concatenate([part.rows for part in chunk])
            wholes = np.zeros((shape[0], 2), np.float32)
            wholes[: len(chunk)] = [(part.batch_rows, part.is_last) for part in chunk]
            x = np.asarray(rows.x[picks.ravel()]).reshape(*shape, -1)
            y = rows.y.take(picks)
            data = x, y, (real * row_weights(y, descent.class_weights)).astype(np.float32), wholes
            run = self._run_compiled if compiled else self._plain
            state = run(state, settings, tuple(map(tf.constant, data)), tf.constant(len(chunk)))
            seen += int(sizes.sum())
        steps = float(state.steps)
        bias = 1 - _BETA_2 ** (descent.moment_steps + steps)
        return Fit(
            weights=self._model.join(state.trainable, state.buffers),
            loss=float(state.loss_sum) / seen,
            second_moment=np.asarray(state.second_moment) / bias,
            gradient=np.asarray(state.gradient_sum) / steps,
        )

    def _chunks(self, batches: Iterable[Array], length: int) -> Iterator[list[_Microbatch]]:
        size = self._batch_size
        chunk: list[_Microbatch] = []
        for batch in batches:
            for start in range(0, len(batch), size):
                end = start + size
                part = _Microbatch(batch[start:end], len(batch), end >= len(batch))
                apart = len(batch) < size and not self._may_pad
                if chunk and (apart or len(chunk) == length):
                    yield chunk
                    chunk = []
                if apart:
                    yield [part]
                else:
                    chunk.append(part)
        if chunk:
            yield chunk

    def _start(self, weights: Floats, descent: Descent, rng: np.random.Generator) -> _State:
        size = self._model.trainable_size
        second_moment = zeros = tf.constant(np.zeros(size, np.float32))
        unused = tf.constant(np.zeros(0, np.float32))
        if descent.second_moment is not None:
            second_moment = tf.constant(descent.second_moment * (1 - _BETA_2**descent.moment_steps))
        return _State(
            trainable=tf.constant(weights[:size]),
            buffers=self._model.buffers(weights, rng),
            momentum=zeros,
            second_moment=second_moment,
            gradient_sum=zeros if self._track_gradient else unused,
            accumulated=zeros if self._accumulates else unused,
            loss_sum=tf.constant(0.0),
            steps=tf.constant(0.0),
        )

    def _settings(self, descent: Descent, start: Floats) -> _Settings:
        means = np.zeros((self._outputs, self._model.embedding_width), np.float32)
        known = np.zeros(self._outputs, bool)
        if descent.prototypes and descent.prototypes.means.size:
            means, known = descent.prototypes.means, descent.prototypes.counts > 0
        mu = descent.proximal_mu
        offset = 0.0 if descent.control_variate is None else descent.control_variate
        if mu:
            offset = offset - mu * start[: self._model.trainable_size]
        values = descent.learning_rate, descent.l2 + mu, offset, descent.moment_steps
        pulls = means, known * descent.prototype_weight
        return _Settings(*(tf.constant(np.asarray(value, np.float32)) for value in values + pulls))

    def _run_compiled(self, *arguments: Any) -> Any:
        try:
            return self._compiled(*arguments)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
            # A user's model may hold an op that XLA lacks. Any other cause will be raised again.
            self._compiled = self._plain
            return self._plain(*arguments)

    def _run(self, state: _State, settings: _Settings, data: tuple[Any, ...], count: Any) -> Any:
        """Train on the first `count` batches. Each of `data` is [batches, ...], for `_step`."""

        # XLA makes slow code of cutting and joining vectors, so that is done outside the loop.
        cut = self._model.cut
        vectors = ["trainable", "momentum", "second_moment"]
        if self._track_gradient:
            vectors.append("gradient_sum")
        if self._accumulates:
            vectors.append("accumulated")
        state = state._replace(**{name: cut(getattr(state, name)) for name in vectors})
        settings = settings._replace(decay=cut(settings.decay), offset=cut(settings.offset))

        def advance(i: Any, state: _State) -> tuple[Any, _State]:
            return i + 1, self._step(state, settings, *(tf.gather(a, i) for a in data))

        _, state = tf.while_loop(lambda i, _: i < count, advance, (0, state), parallel_iterations=1)
        return state._replace(**{name: _joined(getattr(state, name)) for name in vectors})

    def _step(
        self, state: _State, settings: _Settings, x: Any, y: Any, real: Any, whole: Any
    ) -> Any:
        rows, is_last = tf.unstack(whole, 2)
        with tf.GradientTape() as tape:
            tape.watch(state.trainable)
            logits, hidden, buffers, own = self._model(state.trainable, state.buffers, x, True)
            loss = sum(own, tf.reduce_sum(self._row_losses(logits, y) * real) / rows)
            objective = loss
            if hidden is not None:
                classes = tf.cast(y, tf.int32)
                gaps = tf.reduce_mean((hidden - tf.gather(settings.prototypes, classes)) ** 2, 1)
                known = real * tf.gather(settings.prototype_weights, classes)
                objective += tf.reduce_sum(gaps * known) / rows
        raws = tape.gradient(objective, state.trainable, unconnected_gradients="zero")
        raws = [tf.convert_to_tensor(raw) for raw in raws]
        state = state._replace(buffers=buffers, loss_sum=state.loss_sum + loss * rows)
        if not self._accumulates:
            return self._descend(state, settings, raws)
        raws = list(map(tf.add, state.accumulated, raws))
        emptied = state._replace(accumulated=list(map(tf.zeros_like, raws)))
        return tf.cond(
            is_last > 0,
            lambda: self._descend(emptied, settings, raws),
            lambda: state._replace(accumulated=raws),
        )

    def _descend(self, state: _State, settings: _Settings, raws: list[Any]) -> _State:
        steps = state.steps + 1
        unbias = tf.sqrt(1 - _BETA_2 ** (steps + settings.moment_steps)) / (1 - _BETA_1**steps)

        def adam(weights: Any, raw: Any, first: Any, second: Any, decay: Any, offset: Any) -> Any:
            gradient = raw + decay * weights + offset
            first += (gradient - first) * (1 - _BETA_1)
            second += (tf.square(gradient) - second) * (1 - _BETA_2)
            change = first * (settings.learning_rate * unbias) / (tf.sqrt(second) + _EPSILON)
            return weights - change, first, second

        parts = state.trainable, raws, state.momentum, state.second_moment
        moved = map(adam, *parts, settings.decay, settings.offset)
        trainable, momentum, second_moment = map(list, zip(*moved, strict=True))
        gradient_sum = state.gradient_sum
        if self._track_gradient:
            gradient_sum = list(map(tf.add, gradient_sum, raws))
        return state._replace(
            trainable=trainable,
            momentum=momentum,
            second_moment=second_moment,
            gradient_sum=gradient_sum,
            steps=steps,
        )


def _joined(parts: list[Any]) -> Any:
    return tf.concat([tf.reshape(part, [-1]) for part in parts], 0)
