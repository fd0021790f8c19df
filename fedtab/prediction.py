"""A finished run's model, applied to raw rows."""

import json
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedtab.base.files import expanded
from fedtab.data.encoding import check_columns, inputs
from fedtab.data.inputs import Inputs, Matrix
from fedtab.data.schema import Schema, read_schema
from fedtab.errors import FedtabError, UsageError, quote
from fedtab.networks import inference
from fedtab.scoring.scores import decide
from fedtab.tables.frames import from_frame

_BATCH_ROWS, _BATCH_CELLS = 4096, 2**23


@dataclass(frozen=True)
class Model:
    """`predict`, `predict_proba`, `classes` and `threshold` are public."""

    path: Path
    schema: Schema
    threshold: float | None = None
    """With two classes, the second is predicted from this probability up."""

    @cached_property
    def classes(self) -> NDArray[Any]:
        """The labels: numbers or booleans if that is what the sites' files hold, or else text."""
        names = self.schema.classes
        if {name.lower() for name in names} == {"true", "false"}:
            return np.array([name.lower() == "true" for name in names])
        for kind in (int, float):
            try:
                values = [kind(name) for name in names]
            except ValueError:
                continue
            if all(n == str(v).removesuffix(".0") for n, v in zip(names, values, strict=True)):
                return np.array(values)
        return np.array(names, object)

    def predict(self, frame: pd.DataFrame) -> NDArray[Any]:
        """One label, or one value in the target's units, for each row."""
        outputs = self.outputs(self._encoded(frame))
        if self.schema.task == "regression":
            return self.quantities(outputs)
        return np.asarray(self.classes[decide(outputs, self.threshold)])

    def predict_proba(self, frame: pd.DataFrame) -> NDArray[np.float32]:
        """Shape [rows, classes], in the order of `classes`."""
        if self.schema.task == "regression":
            raise UsageError("a regression model gives no probabilities. Use predict.")
        return self.outputs(self._encoded(frame))

    def outputs(self, x: Matrix) -> NDArray[np.float32]:
        """The network's outputs for encoded rows."""
        result = np.empty((len(x), len(self.schema.classes) or 1), np.float32)
        step = max(1, min(_BATCH_ROWS, _BATCH_CELLS // self.schema.width))
        for start in range(0, len(x), step):
            rows = slice(start, start + step)
            try:
                outputs = inference.apply(self._network, np.asarray(x[rows]))
            except inference.ModelError as error:
                raise FedtabError(
                    f"can't load {quote(self.path)} ({error}). "
                    "If it is damaged, copy the run folder again."
                ) from None
            if outputs.shape != result[rows].shape:
                raise FedtabError(f"{quote(self.path)} and schema.json are from different runs.")
            result[rows] = outputs
        return result

    def quantities(self, outputs: NDArray[np.float32]) -> NDArray[np.float64]:
        return outputs[:, 0].astype(np.float64) * self.schema.target_std + self.schema.target_mean

    def _encoded(self, frame: pd.DataFrame) -> Inputs:
        if not isinstance(frame, pd.DataFrame):
            raise UsageError(
                f"the rows must be a pandas DataFrame, not {type(frame).__name__}. "
                "fedtab.read_table(path) gives one."
            )
        table = from_frame(frame)
        for warning in check_columns(table, self.schema):
            warnings.warn(warning, stacklevel=3)
        return inputs(table, self.schema)

    @cached_property
    def _network(self) -> bytes:
        try:
            return self.path.read_bytes()
        except OSError as error:
            raise FedtabError(f"can't read {quote(self.path)}: {error.strerror}.") from error


def load(run: Path) -> Model:
    run = expanded(run).absolute()
    if not (run / "model.keras").is_file():
        if (run / "summary.json").is_file():
            raise FedtabError(
                f"the run in {quote(run)} didn't finish, so it has no model. "
                "Its report.html says why, and `fedtab run --resume` goes on with it."
            )
        raise UsageError(f"{quote(run)} is not a run folder: it has no model.keras.")
    return Model(run / "model.keras", read_schema(run / "schema.json"), _threshold(run))


def _threshold(run: Path) -> float | None:
    path = run / "summary.json"
    try:
        threshold = json.loads(path.read_bytes()).get("threshold")
        return None if threshold is None else float(threshold)
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise FedtabError(
            f"{quote(path)}, which holds the decision threshold, is missing or damaged. "
            "Copy the whole run folder, or have `fedtab report RUN` write it again."
        ) from error
