"""A finished run's model, applied to raw rows."""

import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fedtab.base.arrays import Array, Floats
from fedtab.base.command import Command
from fedtab.base.files import expanded
from fedtab.data.encoding import inputs
from fedtab.data.inputs import Inputs, Matrix
from fedtab.data.new_rows import RowReader, stored_reader
from fedtab.data.schema import Schema, read_schema
from fedtab.errors import FedtabError, UsageError, failing_to, quote
from fedtab.networks import inference
from fedtab.tables.frames import from_frame
from fedtab.tasks import TASKS, task_of
from fedtab.tasks.explanations import contributions
from fedtab.tasks.survival import Survival
from fedtab.tasks.task import Task

_BATCH_ROWS, _BATCH_CELLS = 4096, 2**23
NewRows = pd.DataFrame | Mapping[str, Any] | Sequence[Mapping[str, Any]]


@dataclass(frozen=True, repr=False)
class Model:
    """A finished run. What docs/python.md lists of it is public."""

    path: Path
    reader: RowReader
    threshold: float | None = None
    """With two classes, the second is predicted from this probability up."""
    person: str | None = None

    @property
    def folder(self) -> Path:
        return self.path.parent

    @cached_property
    def summary(self) -> dict[str, Any]:
        return read_summary(self.folder)

    @cached_property
    def history(self) -> pd.DataFrame:
        """A row for each round. Empty for a site's copy of the model, which has none."""
        path = self.folder / "history.csv"
        return pd.read_csv(path) if path.exists() else pd.DataFrame(columns=["round"])

    def export_onnx(self, path: str | PathLike[str]) -> None:
        """As `fedtab export --onnx` does."""
        with Command() as command:
            command.run("export", self.folder, f"--onnx={expanded(path)}")

    def __repr__(self) -> str:
        return (
            f"<fedtab run {quote(self.folder)}: {self.schema.task} of {quote(self.schema.label)}>"
        )

    def _repr_html_(self) -> str | None:
        from fedtab.report.notebook import display

        return display(self.summary, self.folder) if "headline" in self.summary else None

    @property
    def schema(self) -> Schema:
        return self.reader.schema

    @property
    def task(self) -> Task:
        return task_of(self.schema)

    @cached_property
    def classes(self) -> Array:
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

    def predict(self, frame: NewRows) -> Array:
        """One label, one value in the target's units, or one risk, for each row."""
        found = self.task.predictions(self.outputs(self._encoded(frame)), self.threshold)
        return np.asarray(self.classes[found]) if self.task.has_classes else found

    def predict_proba(self, frame: NewRows) -> Floats:
        """Shape [rows, classes], in the order of `classes`."""
        if not self.task.has_classes:
            raise UsageError(f"a {self.schema.task} model gives no probabilities. Use predict.")
        return self.outputs(self._encoded(frame))

    def predict_survival(self, frame: NewRows, times: ArrayLike | None = None) -> Array:
        """The chance of no event by each of the times [rows, times]; by default, the horizon."""
        asked, cautions = self.checked_times(times)
        for warning in cautions:
            warnings.warn(warning, stacklevel=2)
        return self.survival(self.outputs(self._encoded(frame)), asked)

    def explain(self, frame: NewRows) -> pd.DataFrame:
        """What each column adds to each row's prediction, against the average row."""
        found = self.contributions(self._encoded(frame := _framed(frame)))
        return pd.DataFrame(found, frame.index, list(self.schema.groups))

    def checked_times(self, times: ArrayLike | None) -> tuple[Array, list[str]]:
        schema = self.schema
        if not self.task.has_event:
            raise UsageError(f"a {schema.task} model has no survival times.")
        try:
            asked = np.array(schema.horizon if times is None else times, np.float64).ravel()
        except (TypeError, ValueError):
            asked = np.zeros(0)
        if not (asked.size and np.isfinite(asked).all() and (asked >= 0).all()):
            unit = f"in the unit of {quote(schema.label)}"
            raise UsageError(f"times must be numbers from 0 up, {unit}, such as 365,1825.")
        late = f"few rows were followed beyond {schema.cuts[-1]:g}, so later times are a guess."
        return asked, [late] if asked.max() > schema.cuts[-1] else []

    def survival(self, outputs: Floats, times: Array) -> Array:
        return Survival(self.schema).survival(outputs, times)

    def contributions(self, x: Matrix) -> Array:
        """Toward the positive one of two classes, or else toward the row's prediction."""
        toward = np.full(len(x), int(self.task.has_positive_class))
        if self.task.has_classes and not self.task.has_positive_class:
            toward = self.task.predictions(self.outputs(x), None)
        return contributions(self.task, self.outputs, x, toward)

    def outputs(self, x: Matrix) -> Floats:
        """The network's outputs for encoded rows."""
        result = np.empty((len(x), self.task.outputs), np.float32)
        step = max(1, min(_BATCH_ROWS, _BATCH_CELLS // self.schema.width))
        for start in range(0, len(x), step):
            rows = slice(start, start + step)
            outputs = inference.apply(self._network, quote(self.path), np.asarray(x[rows]))
            if outputs.shape != result[rows].shape:
                raise FedtabError(f"{quote(self.path)} and schema.json are from different runs.")
            result[rows] = outputs
        return result

    def _encoded(self, frame: NewRows) -> Inputs:
        table, cautions = self.reader.checked(from_frame(_framed(frame), self.reader.rules()))
        for warning in cautions:
            warnings.warn(warning, stacklevel=3)
        return inputs(table, self.schema)

    @cached_property
    def _network(self) -> bytes:
        with failing_to(f"read {quote(self.path)}"):
            return self.path.read_bytes()


def _framed(rows: object) -> pd.DataFrame:
    if isinstance(rows, pd.DataFrame):
        return rows
    records = [dict(rows)] if isinstance(rows, Mapping | pd.Series) else rows
    if isinstance(records, list | tuple) and all(isinstance(row, Mapping) for row in records):
        if any(pd.api.types.is_list_like(cell) for row in records for cell in row.values()):
            raise UsageError(
                "a dict is one row, so no value can be a list. Use pd.DataFrame(rows)."
            )
        return pd.DataFrame([*map(dict, records)], dtype=object)
    raise UsageError(
        f"the rows must be a pandas DataFrame, a dict or a list of dicts, not "
        f"{type(rows).__name__}. fedtab.read_table(path) gives a DataFrame."
    )


def read_summary(run: Path) -> dict[str, Any]:
    path = run / "summary.json"
    try:
        with failing_to(f"read {quote(path)}", UsageError):
            return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        advice = "Have `fedtab report RUN` write it again."
        raise FedtabError(f"{quote(path)} is damaged. {advice}") from None


def load(run: Path) -> Model:
    run = expanded(run).absolute()
    if not (run / "model.keras").is_file():
        if (run / "summary.json").is_file():
            raise FedtabError(
                f"the run in {quote(run)} didn't finish, so it has no model. "
                "Its report.html says why, and `fedtab run --resume` goes on with it."
            )
        raise UsageError(f"{quote(run)} is not a run folder: it has no model.keras.")
    schema = read_schema(run / "schema.json")
    if schema.task not in TASKS:
        raise FedtabError(f"this fedtab doesn't know the task {quote(schema.task)}. Upgrade it.")
    path = run / "summary.json"
    try:
        summary = json.loads(path.read_bytes())
        threshold = None if summary.get("threshold") is None else float(summary["threshold"])
        reader = stored_reader(run, schema, summary)
        return Model(
            run / "model.keras", reader, threshold, summary.get("person") or reader.study.person
        )
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise FedtabError(
            f"{quote(path)}, which holds the decision threshold, is missing or damaged. "
            "Copy the whole run folder, or have `fedtab report RUN` write it again."
        ) from error
