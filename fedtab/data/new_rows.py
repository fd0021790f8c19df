"""Rows for a finished model. Each cell is read as in training, whatever the other rows hold."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fedtab.base import codec, files
from fedtab.base.document import read_text
from fedtab.data.encoding import feature_columns
from fedtab.data.profile import Habits
from fedtab.data.schema import Feature, Schema
from fedtab.data.selection import within_bounds
from fedtab.data.study import FILE, Study, parse_study
from fedtab.errors import FedtabError, counted, quote
from fedtab.tables import key
from fedtab.tables.mapping import Mapping
from fedtab.tables.rules import Format, Rules
from fedtab.tables.table import Column, Table


@dataclass(frozen=True)
class RowReader:
    schema: Schema
    study: Study = field(default_factory=Study)
    habits: Habits | None = None
    """None for a run that recorded none. Its files are read by their own evidence."""

    def rules(self, mapping: Mapping | None = None) -> Rules:
        if (habits := self.habits) is None:
            return Rules(mapping or Mapping())
        schema, formats = self.schema, self.study.formats()
        label = Feature(schema.label, "category" if schema.classes else "number")
        for feature in (*schema.features, replace(label, categories=schema.class_keys)):
            declared = formats.get(name := key(feature.name), Format())
            formats[name] = replace(
                declared,
                unit=declared.unit or habits.units.get(name, ""),
                date_format=declared.date_format or habits.date_orders.get(name, ""),
                is_quantity=_has_numbers(feature),
                categories=feature.categories,
            )
        return Rules(mapping or Mapping(), formats, habits.styles)

    def read(self, path: Path, mapping: Mapping | None = None) -> Table:
        from fedtab.tables.reading import read

        names = [self.schema.label, *(feature.name for feature in self.schema.features)]
        return read(path, self.rules(mapping), names)

    def checked(self, table: Table) -> tuple[Table, list[str]]:
        """Refuse rows that don't fit the schema, and warn of cells that the model can't use."""
        schema = self.schema
        table = within_bounds(table, self.study, schema.label)
        names = {key(feature.name) for feature in schema.features}
        warnings: list[str] = []
        for feature, column in zip(schema.features, feature_columns(table, schema), strict=True):
            if f"{key(feature.name)}.1" not in names:
                table.only(feature.name)
            warnings += self._check(feature, column, table)
        return table, warnings

    def _check(self, feature: Feature, column: Column, table: Table) -> Iterator[str]:
        name = f"column {quote(feature.name)}"
        if feature.kind == "category":
            if self.habits and _has_numbers(feature):
                column.certain()
            if unseen := int((column.categories().lookup(feature.categories) == -2).sum()):
                yield f'{name}: rare or new values count as "other" ({counted(unseen, "row")}).'
            return
        cells = column.certain().cells(table.lines)
        if column.warning:
            yield f"{name} {column.warning}"
        if cells.kind == "number" and feature.kind == "date":
            raise FedtabError(
                f"{name} holds numbers, but held dates in training. If they are a spreadsheet's "
                "serial numbers, format them as dates, like 2024-01-31."
            )
        odd = cells.filled - (cells.dates if feature.kind == "date" else cells.numbers)
        where = f"first on line {cells.first_odd_line or table.lines[0]}" if odd else ""
        is_declared = bool(self.study.column(feature.name).kind)
        if odd == cells.filled > 2 if is_declared else cells.kind not in (feature.kind, "empty"):
            raise FedtabError(
                f"{name} held {feature.kind}s in training, but {odd:,} of its {cells.filled:,} "
                f"cells don't parse as such, {where}. Correct them, or empty them."
            )
        if odd:
            rows = counted(odd, "row")
            yield f"{name}: cells that aren't {feature.kind}s count as missing ({rows}, {where})."
        if cells.infinite:
            yield f"{name}: infinite values count as missing ({counted(cells.infinite, 'row')})."
        if cells.kind == "empty" and len(table) > 1:
            yield f"{name} is empty, so every row gets the training mean."


def reading(study: Study, habits: Habits | None) -> dict[str, Any]:
    """The keys of summary.json by which `stored_reader` reads rows as the run did."""
    about = {"digest": study.digest, "drawn_from_rows": study.drawn_from_rows}
    return {
        "study": about if study.text else None,
        "habits": codec.to_plain(habits) if habits else None,
    }


def write_study(study: Study, run: Path) -> None:
    if study.text:
        files.write(run / FILE, study.text)


def stored_reader(run: Path, schema: Schema, summary: dict[str, Any]) -> RowReader:
    study, habits = Study(), summary.get("habits")
    if about := summary.get("study"):
        path = run / FILE
        study = parse_study(read_text(path), FILE, None) if path.exists() else study
        if study.digest != about["digest"]:
            raise FedtabError(
                f"{quote(path)}, by which this model reads rows, is missing or has been changed. "
                "Copy the whole run folder, or have `fedtab report RUN` write it again."
            )
    return RowReader(schema, study, codec.from_plain(Habits, habits) if habits else None)


def _has_numbers(feature: Feature) -> bool:
    numerals = (name.lstrip("-").replace(".", "", 1).isdecimal() for name in feature.categories)
    return feature.kind == "number" or any(numerals)
