"""From a blueprint to a Keras model that maps encoded rows to logits."""

import keras
from keras import layers

from fedtab.networks.auto import build_auto
from fedtab.networks.blueprint import Blueprint
from fedtab.networks.custom import build_custom


def build(blueprint: Blueprint) -> keras.Model:
    if blueprint.model == "auto":
        return build_auto(blueprint)
    if blueprint.is_custom:
        return build_custom(blueprint.model, blueprint.width, blueprint.outputs)
    hidden = rows = keras.Input((blueprint.width,), name="rows")
    if blueprint.model == "linear":
        linear = layers.Dense(blueprint.outputs, kernel_initializer="zeros", name="linear")
        return keras.Model(rows, linear(rows))
    for units in blueprint.hidden_layers:
        hidden = layers.Dense(units, activation="relu")(hidden)
    return keras.Model(rows, layers.Dense(blueprint.outputs)(hidden))
