"""A finished run as one ONNX graph, from raw columns to predictions. See docs/serving.md."""

import json
import logging
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import tensorflow as tf
import tf2onnx
from onnx import TensorProto, helper

from fedtab.base import files
from fedtab.data.encoding import inputs
from fedtab.data.schema import Feature
from fedtab.data.selection import within_bounds
from fedtab.errors import FedtabError, counted, quote, quote_some
from fedtab.onnx_export.encoding import encoded
from fedtab.onnx_export.graph import IR_VERSION, OPSET, Graph, Tensor
from fedtab.prediction import Model
from fedtab.tables.frames import from_frame

FORMAT_VERSION = 1
_TRIAL_ROWS = 256


def write_onnx(model: Model, path: Path) -> str:
    """Write it only if it predicts as the Keras model does. Returns a line about it."""
    try:
        network = keras.saving.load_model(model.path, compile=False, safe_mode=True)
    except Exception as error:  # Keras raises whatever its zip, JSON and HDF5 readers do.
        raise FedtabError(f"can't load {quote(model.path)}. Copy the run folder again.") from error
    graph = Graph(model.schema.groups)
    try:
        _add_outputs(graph, graph.applied(_converted(network), encoded(graph, model.reader)), model)
        content = _described(graph, model).SerializeToString()
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    except Exception as error:
        reason = str(error).partition("\n")[0][:300]
        raise FedtabError(f"this model has a layer that ONNX can't take ({reason}).") from error
    _require_same(session, network, model)
    files.write(path, content)
    outputs = quote_some(one.name for one in graph.proto.output)
    return f"It takes {counted(len(graph.proto.input), 'column')}, and gives {outputs}."


def _converted(network: keras.Model) -> onnx.GraphProto:
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    function = tf.function(lambda x: network(x, training=False), autograph=False)
    rows = tf.TensorSpec([None, network.input_shape[-1]], name="rows")
    graph: onnx.GraphProto = tf2onnx.convert.from_function(function, [rows], opset=18)[0].graph
    for place, node in reversed([*enumerate(graph.node)]):
        if node.op_type == "Erfc":  # Which GELU needs, and ONNX lacks.
            one, erf = f"{node.name}/one", f"{node.name}/erf"
            graph.node.insert(place + 1, helper.make_node("Sub", [one, erf], node.output))
            graph.node.insert(place + 1, helper.make_node("Constant", [], [one], value_float=1.0))
            node.op_type, node.output[0] = "Erf", erf
    return graph


def _add_outputs(graph: Graph, outputs: Tensor, model: Model) -> None:
    schema, exact = model.schema, outputs.cast(TensorProto.DOUBLE)
    if model.task.has_classes:
        chosen = outputs.op("ArgMax", axis=1, keepdims=0)
        if model.threshold is not None and len(schema.classes) == 2:
            is_positive = exact.take(1, axis=1).op("GreaterOrEqual", model.threshold)
            chosen = is_positive.cast(TensorProto.INT64)
        kind = helper.np_dtype_to_tensor_dtype(model.classes.dtype)
        graph.output("prediction", graph.op("Gather", model.classes, chosen), kind)
        graph.output("probabilities", outputs, TensorProto.FLOAT, len(schema.classes))
    elif model.task.has_event:
        is_before = (np.array(schema.cuts) <= schema.horizon).astype(np.float64)
        graph.output(
            "prediction", exact.op("MatMul", is_before[:, None]).take(0, 1), TensorProto.DOUBLE
        )
        survival = exact.op("CumSum", 1).op("Neg").op("Exp")
        graph.output("survival", survival, TensorProto.DOUBLE, len(schema.cuts))
    else:
        values = exact.take(0, axis=1) * schema.target_std + schema.target_mean
        graph.output("prediction", values, TensorProto.DOUBLE)


def _described(graph: Graph, model: Model) -> onnx.ModelProto:
    schema = model.schema
    about = {
        "format_version": FORMAT_VERSION,
        "task": schema.task,
        "label": schema.label,
        "columns": {feature.name: feature.kind for feature in schema.features},
        "classes": model.classes.tolist(),
        "threshold": model.threshold,
        "times": schema.cuts,
        "horizon": schema.horizon or None,
    }
    found = helper.make_model(
        graph.proto,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="fedtab",
    )
    helper.set_model_props(found, {"fedtab": json.dumps(about)})
    return found


def _require_same(session: Any, network: keras.Model, model: Model) -> None:
    """On synthetic rows around the training rows' means, with missing cells and every category."""
    schema, rng = model.schema, np.random.default_rng(0)

    def cells(feature: Feature) -> np.ndarray:
        if feature.kind == "category":
            return np.resize(np.array([*feature.categories, "", "never seen"], object), _TRIAL_ROWS)
        place = schema.groups[feature.name][0]
        values = rng.normal(schema.global_mean[place], schema.global_std[place], _TRIAL_ROWS)
        values = values.round().clip(0, 50_000) if feature.kind == "date" else values
        return np.where(rng.random(_TRIAL_ROWS) < 0.1, np.nan, values)

    feed = {feature.name: cells(feature) for feature in schema.features}
    frame = pd.DataFrame(feed)
    for name in (feature.name for feature in schema.features if feature.kind == "date"):
        frame[name] = pd.to_datetime(frame[name], unit="D")
    table = within_bounds(from_frame(frame, model.reader.rules()), model.reader.study, "")
    wanted = np.asarray(network(np.asarray(inputs(table, schema)), training=False))
    found = session.run(None, feed)[int(model.task.has_classes)]
    if not model.task.has_classes:
        wanted = model.task.predictions(wanted, None)
    if not np.allclose(found, wanted, 1e-4, 1e-4 * schema.target_std):
        raise FedtabError(
            "the ONNX graph differs from the model, so it wasn't written: a fedtab bug."
        )
