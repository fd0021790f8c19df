"""`fedtab.data.encoding` in ONNX. Arrays are [inputs, rows] until the end."""

import numpy as np
from onnx import TensorProto

from fedtab.data.inputs import FARTHEST
from fedtab.data.new_rows import RowReader
from fedtab.data.schema import Feature
from fedtab.onnx_export.graph import Graph, Tensor
from fedtab.onnx_export.spellings import category_patterns
from fedtab.tables import key
from fedtab.tables.columns import declared
from fedtab.tables.numerals import LARGEST
from fedtab.tables.rules import Format

_Block = tuple[Tensor, list[tuple[str, ...]]]
"""Some of the model's inputs, and their `Schema.input_names`."""
_ABOUT = {
    "number": "A number. NaN if it is missing.",
    "date": "Days since 1970-01-01 UTC, with the time as a fraction. NaN if it is missing.",
    "category": "A text. Empty if it is missing.",
}


def encoded(graph: Graph, reader: RowReader) -> Tensor:
    """Give the graph an input for each column, and return the model's rows."""
    schema, blocks = reader.schema, []
    kinds = {"category": TensorProto.STRING}
    cells = {
        f: graph.input(f.name, kinds.get(f.kind, TensorProto.DOUBLE), _ABOUT[f.kind])
        for f in schema.features
    }
    for kind in _ABOUT:
        if some := {feature: one for feature, one in cells.items() if feature.kind == kind}:
            blocks += (_categories if kind == "category" else _measurements)(graph, some, reader)
    places = {name: i for i, name in enumerate(name for _, names in blocks for name in names)}
    joined = graph.op("Concat", *(block.cast(TensorProto.FLOAT) for block, _ in blocks), axis=0)
    return joined.take([places[name] for name in schema.input_names]).op("Transpose")


def _measurements(graph: Graph, cells: dict[Feature, Tensor], reader: RowReader) -> list[_Block]:
    schema, values = reader.schema, graph.stacked([*cells.values()])
    columns = [reader.study.column(feature.name) for feature in cells]
    is_date = next(iter(cells)).kind == "date"
    missing = values.op("Abs").op("LessOrEqual", LARGEST).op("Not")
    codes = [declared(column.missing) for column in columns]
    listed = [dict(enumerate(one.days if is_date else one.numbers)) for one in codes]
    for place in range(max(map(len, listed))):
        missing = missing.op("Or", values.op("Equal", [[c.get(place, np.nan)] for c in listed]))
    low, high = np.array([column.limits or (-np.inf, np.inf) for column in columns]).T[:, :, None]
    values = values.op("Max", low).op("Min", high)

    blocks: list[_Block] = [(missing, [(key(feature.name), "missing") for feature in cells])]
    scaling = dict(
        zip(schema.input_names, np.c_[schema.global_mean, schema.global_std], strict=False)
    )
    for part in dict.fromkeys(part for feature in cells for part in feature.parts):
        names: list[tuple[str, ...]] = [(key(feature.name), "part", part) for feature in cells]
        mean, std = np.array([scaling.get(name, (0.0, 1.0)) for name in names]).T[:, :, None]
        scaled = ((_part(values, part) - mean) / std).op("Clip", -FARTHEST, FARTHEST)
        blocks.append((missing.op("Where", 0.0, scaled), names))
    return blocks


def _part(days: Tensor, part: str) -> Tensor:
    if part == "month":
        # The calendar repeats after 400 years. These begin in March, so a leap day comes last.
        day = (days // 1 + 719_468) % 146_097
        year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
        of_year = day - (year * 365 + year // 4 - year // 100)
        return ((of_year * 5 + 2) // 153 + 2) % 12 + 1
    if part == "weekday":
        return (days // 1 + 3) % 7
    return (days % 1 * 86_400).op("Round") / 3_600 if part == "hour" else days


def _categories(graph: Graph, cells: dict[Feature, Tensor], reader: RowReader) -> list[_Block]:
    """A cell's code is 0 for "other". One regular expression gives each of its binary digits."""
    digits, values, owners, codes, names = [], [], [], list[int](), list[tuple[str, ...]]()
    formats = reader.study.formats()
    for column, (feature, texts) in enumerate(cells.items()):
        patterns = category_patterns(feature, formats.get(key(feature.name), Format()))
        for digit in range(len(patterns).bit_length()):
            some = (pattern for code, pattern in enumerate(patterns, 1) if code >> digit & 1)
            digits.append(texts.op("RegexFullMatch", pattern=f"(?i){'|'.join(some)}"))
            values.append(2.0**digit * (np.arange(len(cells)) == column))
        names += [(key(feature.name), "is", category) for category in feature.categories]
        names.append((key(feature.name), "missing"))
        owners += [column] * len(patterns)
        codes += range(1, len(patterns) + 1)
    ones = graph.stacked(digits).cast(TensorProto.FLOAT)
    found = graph.op("MatMul", np.array(values, np.float32).T, ones)
    return [(found.take(owners).op("Equal", np.array(codes, np.float32)[:, None]), names)]
