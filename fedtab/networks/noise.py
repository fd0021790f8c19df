"""Dropout and input noise for the "auto" network, from a cheap hash.

On a CPU, the generator behind Keras's Dropout takes longer than the whole rest of a training step.
These layers do nothing outside training, so the exported model is built without them.
"""

import math
from typing import Any

import keras
import tensorflow as tf


class _Noisy(keras.layers.Layer):  # type: ignore[misc]
    def __init__(self, amount: float) -> None:
        super().__init__()
        self.amount = amount
        self.seeds = keras.random.SeedGenerator(0)

    def compute_output_shape(self, shape: Any) -> Any:
        return shape

    def _uniform(self, like: Any) -> Any:
        """New numbers in [0, 1), shaped like a batch [rows, columns]."""
        seed = tf.cast(self.seeds.next(), tf.uint32)
        key = _mixed(_mixed(seed[0]) + seed[1])
        places = tf.reshape(tf.range(math.prod(like.shape)), like.shape)
        bits = tf.bitwise.right_shift(_mixed(tf.cast(places, tf.uint32) + key), 8)
        return tf.cast(tf.cast(bits, tf.int32), tf.float32) / 2**24


class Dropout(_Noisy):
    """`amount` is the share that is dropped."""

    def call(self, x: Any, training: bool = False) -> Any:
        if not training:
            return x
        return x * tf.where(self._uniform(x) < self.amount, 0.0, 1 / (1 - self.amount))


class Jitter(_Noisy):
    """Adds uniform noise, whose standard deviation is `amount`."""

    def call(self, x: Any, training: bool = False) -> Any:
        return x + (self._uniform(x) - 0.5) * (self.amount * 12**0.5) if training else x


def _mixed(bits: Any) -> Any:
    """MurmurHash3's finaliser: each input bit flips about half of the output bits."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift)) * factor
    return tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, 16))
