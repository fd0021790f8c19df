"""Copied into fedtab/tasks: counts, by a Poisson likelihood."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from fedtab.scoring.comparison import compare_rmse
from fedtab.tasks.task import LOSS, Metric, Task


class Counts(Task):
    reports: ClassVar = {
        "loss": LOSS,
        "rmd": Metric("RMD", "the root of the mean deviance", "error", "Guessing nothing", 2),
    }
    basic_metric = "rmd"

    def targets(self, label):
        return label.numbers()

    @staticmethod
    def link():
        import keras

        return keras.layers.Activation("exponential")

    @staticmethod
    def training_losses(logits, y):
        import tensorflow as tf

        return tf.exp(logits[:, 0]) - y * logits[:, 0] + tf.math.xlogy(y, y) - y

    def row_losses(self, y, predicted):
        rate = predicted[:, 0].astype(float)
        return np.maximum(0, rate - y + y * np.log(np.maximum(y, 1) / rate))

    def predictions(self, predicted, threshold):
        return predicted[:, 0]

    def metrics(self, scores, min_count=0):
        return {"loss": scores.mean_loss, "rmd": (2 * scores.mean_loss) ** 0.5}

    def baseline(self, scores, metric):
        return self.schema.target_std / self.schema.target_mean**0.5

    def compare(self, y, together, alone, rng, people=None):
        roots = (np.sqrt(2 * self.row_losses(y, one)) for one in (together, alone))
        return replace(compare_rmse(*roots, rng, people), metric="rmd")
