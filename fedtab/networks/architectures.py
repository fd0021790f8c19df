"""The built-in networks. Each maps encoded rows to logits, with stock Keras layers alone."""

from dataclasses import dataclass

import keras
import numpy as np
from keras import layers, ops

from fedtab.networks.custom import build_custom
from fedtab.plan import Plan
from fedtab.schema import Schema


@dataclass(frozen=True)
class Blueprint:
    """All that shapes a network, and no more, so that equal blueprints share compiled code."""

    model: str
    width: int
    outputs: int
    hidden_layers: tuple[int, ...] = ()
    dropout: float = 0.0

    @classmethod
    def of(cls, plan: Plan, schema: Schema) -> "Blueprint":
        outputs = 1 if schema.task == "regression" else len(schema.classes)
        return cls(plan.model, schema.width, outputs, plan.hidden_layers, plan.dropout)


def build(blueprint: Blueprint) -> keras.Model:
    if ":" in blueprint.model:
        return build_custom(blueprint.model, blueprint.width, blueprint.outputs)
    hidden = rows = keras.Input((blueprint.width,), name="rows")
    for units in blueprint.hidden_layers:
        hidden = layers.Dense(units, activation="relu")(hidden)
    return keras.Model(rows, layers.Dense(blueprint.outputs)(hidden))


def penalties(model: keras.Model) -> list[float]:
    return [1.0 if v.name == "kernel" else 0.0 for v in model.trainable_weights]
