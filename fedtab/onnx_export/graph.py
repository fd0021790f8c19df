"""An ONNX graph that is written like arithmetic."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 20, 9


class Graph:
    def __init__(self, columns: Collection[str]) -> None:
        """No name inside the graph begins like one of the `columns`, which are its inputs."""
        self.prefix = "_"
        while any(name.startswith(self.prefix) for name in columns):
            self.prefix += "_"
        self.proto, self._numbers = onnx.GraphProto(name="fedtab"), count()

    def input(self, name: str, kind: int, about: str) -> "Tensor":
        self.proto.input.append(helper.make_tensor_value_info(name, kind, ["rows"], about))
        return Tensor(self, name)

    def output(self, name: str, value: "Tensor", kind: int, *shape: int) -> None:
        while name in [one.name for one in self.proto.input]:
            name += "_"
        self.proto.node.append(helper.make_node("Identity", [value.name], [name]))
        self.proto.output.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> "Tensor":
        """An input that isn't a `Tensor` is a constant, of the type that NumPy gives it."""
        names = [(one if isinstance(one, Tensor) else self._constant(one)).name for one in inputs]
        result = self._tensor()
        self.proto.node.append(helper.make_node(kind, names, [result.name], **attributes))
        return result

    def applied(self, other: onnx.GraphProto, argument: "Tensor") -> "Tensor":
        """Of a graph with one input and one output."""
        other = onnx.compose.add_prefix_graph(other, f"{self._tensor().name}/")
        self.proto.node.append(helper.make_node("Identity", [argument.name], [other.input[0].name]))
        self.proto.node.extend(other.node)
        self.proto.initializer.extend(other.initializer)
        return Tensor(self, other.output[0].name)

    def stacked(self, tensors: list["Tensor"]) -> "Tensor":
        """From [rows] each to [tensors, rows]."""
        return self.op("Concat", *tensors, axis=0).op("Reshape", [len(tensors), -1])

    def _constant(self, value: Any) -> "Tensor":
        result = self._tensor()
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(value), result.name))
        return result

    def _tensor(self) -> "Tensor":
        return Tensor(self, f"{self.prefix}{next(self._numbers)}")


@dataclass(frozen=True)
class Tensor:
    """Its operators are for doubles."""

    graph: Graph
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.graph.op(kind, self, *others, **attributes)

    def cast(self, kind: int) -> "Tensor":
        return self.op("Cast", to=kind)

    def take(self, places: Any, axis: int = 0) -> "Tensor":
        return self.op("Gather", np.asarray(places, np.int64), axis=axis)

    def _with(self, kind: str, other: Any) -> "Tensor":
        return self.op(kind, other if isinstance(other, Tensor) else np.asarray(other, np.float64))

    def __add__(self, other: Any) -> "Tensor":
        return self._with("Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self._with("Sub", other)

    def __mul__(self, other: Any) -> "Tensor":
        return self._with("Mul", other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self._with("Div", other)

    def __floordiv__(self, other: Any) -> "Tensor":
        return self._with("Div", other).op("Floor")

    def __mod__(self, other: Any) -> "Tensor":
        return self._with("Sub", self // other * other)
