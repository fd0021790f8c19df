"""A user's own network, named in the run config as `model = "module:function"`.

The function is called as `function(inputs, outputs)` with two whole numbers, and returns a Keras
model from [rows, inputs] to [rows, outputs]: a logit or probability for each class (two for a
binary task), or one value for regression, or a log hazard ratio for survival.
"""

import inspect
from typing import Any

import keras
from keras import layers, ops

from fedtab.base.own_code import find_function, refusal
from fedtab.errors import FedtabError, quote


def build_custom(name: str, inputs: int, outputs: int) -> keras.Model:
    """Call the user's function and check its model. The result gives logits."""
    function = find_function(name)
    try:
        inspect.signature(function).bind(inputs, outputs)
    except TypeError:
        raise _refusal(name, "the function must take two arguments, (inputs, outputs)") from None
    model = function(inputs, outputs)
    if not isinstance(model, keras.Model):
        raise _refusal(name, f"the function must return a keras.Model, not {type(model).__name__}")
    _require_stock_layers(name, model)
    shapes = f"the model must map [rows, {inputs}] to [rows, {outputs}], as its arguments say"
    try:
        result = model(keras.Input((inputs,)))
    except (ValueError, TypeError) as error:
        raise _refusal(name, shapes) from error
    if getattr(result, "shape", None) != (None, outputs) or len(model.inputs) != 1:
        raise _refusal(name, shapes)
    if not model.trainable_weights:
        raise _refusal(name, "the model has no trainable weights")
    return keras.Model(model.inputs[0], _logits(name, model, outputs))


def _require_stock_layers(name: str, model: keras.Model) -> None:
    """model.keras has to load where the user's code is absent, so find that out before training."""
    advice = "Use keras.Sequential or the functional API, with Keras's own layers and ops"
    if not type(model).__module__.startswith("keras."):
        raise _refusal(name, f"a subclass of keras.Model can't be exported. {advice}")
    pending = [model.get_config()]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            module = item.get("module", "keras") if "class_name" in item else "keras"
            if item.get("class_name") in ("Lambda", "__lambda__", "function") or (
                str(module).partition(".")[0] != "keras"
            ):
                part = quote(item["class_name"])
                raise _refusal(name, f"its {part} would not load in plain Keras. {advice}")
            pending.extend(item.values())
        elif isinstance(item, list | tuple):
            pending.extend(item)


def _logits(name: str, model: keras.Model, outputs: int) -> Any:
    last = model
    while isinstance(last, keras.Model):
        last = last.operations[-1] if hasattr(last, "operations") else last.layers[-1]
    ending = getattr(getattr(last, "activation", None), "__name__", type(last).__name__).lower()
    if ending == "sigmoid" or (ending == "softmax" and outputs == 1):
        raise _refusal(name, f"the last layer can't use {ending} here. Give it no activation")
    if ending == "softmax" or isinstance(last, layers.Softmax):
        return ops.log(ops.maximum(model.outputs[0], 1e-30))
    return model.outputs[0]


def _refusal(name: str, reason: str) -> FedtabError:
    return refusal("model", name, reason)
