"""The study: what the columns mean. It is public, and the same for every site."""

import hashlib
import json
import math
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, fields, is_dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

from fedtab.base.document import Document, as_text, cells
from fedtab.base.settings import setting, suggestion
from fedtab.errors import quote, quote_some
from fedtab.tables import MOST_CLASSES, key
from fedtab.tables.mapping import date_format_setting, first_year_setting
from fedtab.tables.rules import Format

FILE = "study.toml"
_KINDS = ("number", "date", "category", "ignore")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def limit(text: str, upper: bool) -> float:
    """A number, or a date as days since 1970. A date without a time covers its whole day."""
    if not is_date(text):
        return float(text) if text else math.inf if upper else -math.inf
    moment = datetime.fromisoformat(text)
    seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return (seconds + (86_399.999 if upper and _DATE.fullmatch(text) else 0)) / 86_400


def is_date(text: str) -> bool:
    return bool(_DATE.match(text))


def horizon_setting() -> Any:
    return setting(None, "a time above 0, in the label's unit", gt=0, allow_inf_nan=False)


def test_from_setting() -> Any:
    def read(value: object) -> object:
        text = as_text(value)
        return [] if type(text) is str and _range_problem((text, ""), "") else text

    return setting("", "a number, or a date such as 2024-01-31", read=read)


@dataclass(frozen=True)
class StudyColumn:
    kind: Literal["", "number", "date", "category", "ignore"] = setting(
        "", f"one of {quote_some(_KINDS)}", choices=_KINDS
    )
    missing: tuple[str, ...] = cells("a list of codes, such as [-999]")
    not_missing: tuple[str, ...] = cells('a list of markers, such as ["NA"]')
    categories: tuple[str, ...] = cells('a list of values, such as ["f", "m"]')
    bounds: tuple[str, ...] = cells("two numbers or two dates, such as [0, 120]")
    unit: str = setting("", 'a text, such as "kg"')
    date_format: str = date_format_setting()
    first_year: int | None = first_year_setting()
    bands: tuple[str, ...] = cells("a list of numbers, such as [50, 65]")

    @property
    def limits(self) -> tuple[float, float] | None:
        return (limit(self.bounds[0], False), limit(self.bounds[1], True)) if self.bounds else None


@dataclass(frozen=True)
class Selection:
    """Of the rows, by one column. A row whose cell is missing is never selected."""

    values: tuple[str, ...] = cells('a list of values, such as ["f"]')
    min: str = setting("", "a number or a date", read=as_text)
    max: str = setting("", "a number or a date", read=as_text)

    @property
    def is_by_date(self) -> bool:
        return is_date(self.min or self.max)


@dataclass(frozen=True)
class _Head:
    label: str = setting("", "a column's name")
    task: str = setting("", "a task's name")
    event: str = setting("", "a column's name")
    event_values: tuple[str, ...] = cells("a list of values, such as [2]")
    horizon: float | None = horizon_setting()
    split_column: str = setting("", "a column's name")
    test_from: str = test_from_setting()
    subgroups: tuple[str, ...] = cells('a list of columns, such as ["sex"]')
    person: str | None = setting(None, 'a column\'s name, or "" if each row is another person')
    other_columns: Literal["guess", "ignore"] = setting(
        "guess", '"guess" or "ignore"', choices=("guess", "ignore")
    )
    drawn_from_rows: bool = setting(False, "true or false")


@dataclass(frozen=True)
class Study(_Head):
    """An empty one declares nothing, so all is guessed."""

    columns: dict[str, StudyColumn] = field(default_factory=dict)
    select: dict[str, Selection] = field(default_factory=dict)
    text: str = field(default="", compare=False)
    """As it was written. Only the coordinator keeps it."""

    def column(self, name: str) -> StudyColumn:
        unlisted = StudyColumn("ignore" if self.other_columns == "ignore" else "")
        return self._by_key.get(key(name), unlisted)

    def ignores_by_name(self, name: str) -> bool:
        return key(name) in self._by_key and self.column(name).kind == "ignore"

    def formats(self) -> dict[str, Format]:
        return {
            name: Format(
                one.missing,
                (*one.not_missing, *one.categories),
                one.unit,
                one.date_format,
                one.first_year,
                one.kind == "number",
            )
            for name, one in self._by_key.items()
        }

    def located(self, message: str) -> str:
        """Add the line to a message that misses a column which the study names."""
        places: dict[str, tuple[str, ...]] = {name: ("columns", name) for name in self.columns}
        places |= {name: ("select", name) for name in self.select}
        places |= {self.person or "": ("person",), self.label: ("label",)}
        places |= {self.event: ("event",), self.split_column: ("split-column",)}
        for name, path in places.items():
            if self.text and name and f"no column {quote(name)}" in message:
                line = Document(self.text, FILE).line(*path)
                return f"{message} It is named on line {line} of the study."
        return message

    @cached_property
    def digest(self) -> str:
        """Of what it declares. Comments and layout don't count, nor will keys that are added to
        fedtab later, since a key at its default is left out."""
        declared = _declared(replace(self, text="", drawn_from_rows=False))
        return hashlib.sha256(json.dumps(declared, sort_keys=True).encode()).hexdigest()

    @cached_property
    def _by_key(self) -> dict[str, StudyColumn]:
        return {key(name): column for name, column in self.columns.items()}


def parse_study(text: str, name: str, tasks: Collection[str] | None) -> Study:
    """`tasks` has those that it may name, or is None for any."""
    document = Document(text, name)
    if isinstance(select := document.values.get("select"), dict):
        select |= {name: {"values": one} for name, one in select.items() if type(one) is list}
    columns = document.sections("columns", StudyColumn)
    selections = document.sections("select", Selection)
    head = document.parse(_Head, document.values, sections=("columns", "select"))
    if tasks and head.task not in ("", "auto", *tasks):
        hint = suggestion(head.task, tasks)
        document.refuse(f"task must be one of {quote_some(tasks)}. {hint}".strip(), "task")
    if head.person and key(head.person) == key(head.label):
        document.refuse("the label can't also be the person column.", "person")
    seen = set()
    for column_name, column in columns.items():
        if key(column_name) in seen:
            document.refuse(f"{quote(column_name)} is declared twice.", "columns", column_name)
        seen.add(key(column_name))
        columns[column_name] = column = replace(column, kind=column.kind or _implied_kind(column))
        for wrong, problem in _column_problems(column):
            document.refuse(problem, "columns", column_name, wrong)
    for column_name, one in selections.items():
        problem = _range_problem((one.min, one.max), "min and max")
        if one == Selection():
            problem = "a selection needs values, min or max."
        if problem:
            document.refuse(problem, "select", column_name)
    document.finish()
    head = replace(head, task="" if head.task == "auto" else head.task)
    return Study(**vars(head), columns=columns, select=selections, text=text)


def _implied_kind(column: StudyColumn) -> Literal["", "number", "date", "category"]:
    if column.categories:
        return "category"
    if column.date_format or column.first_year or any(map(is_date, column.bounds)):
        return "date"
    return "number" if column.unit else ""


def _column_problems(column: StudyColumn) -> Iterator[tuple[str, str]]:
    kinds = {
        "categories": ("category",),
        "bounds": ("date",) if any(map(is_date, column.bounds)) else ("number", ""),
        "date-format": ("date",),
        "first-year": ("date",),
    }
    for name, allowed in kinds.items():
        if getattr(column, name.replace("-", "_")) and column.kind not in (*allowed, "ignore"):
            yield name, f'as written, {name} needs kind = "{allowed[0]}", not "{column.kind}".'
    if len(column.bounds) not in (0, 2):
        yield "bounds", "bounds must be two numbers or two dates, such as [0, 120]."
    elif column.bounds and (problem := _range_problem(column.bounds, "bounds")):
        yield "bounds", problem
    pairs = pairwise(("", *column.bands))
    if any(is_date(b) or a == b or _range_problem((a, b), "") for a, b in pairs):
        yield "bands", "bands must be numbers that increase, such as [50, 65]."
    if len(column.categories) > MOST_CLASSES or not all(map(key, column.categories)):
        yield "categories", f"categories takes up to {MOST_CLASSES:,} values, and no blank one."
    if both := set(map(key, column.missing)) & set(
        map(key, column.categories + column.not_missing)
    ):
        yield "missing", f"{quote_some(sorted(both))} can't be both missing and a value."


def _range_problem(ends: Iterable[str], what: str) -> str:
    low, high = ends
    try:
        if len({is_date(end) for end in (low, high) if end}) < 2:
            in_order = limit(low, False) <= limit(high, True)
            return "" if in_order else f"{what} must have the lower end first."
    except ValueError:
        pass
    return f"{what} must be numbers, or dates such as 2024-01-31."


def _declared(value: Any) -> Any:
    if isinstance(value, dict):
        return {key(name): _declared(item) for name, item in value.items()}
    if not is_dataclass(value):
        return value
    blank: Any = type(value)
    names = (one.name for one in fields(value))
    return {n: _declared(v) for n in names if (v := getattr(value, n)) != getattr(blank(), n)}
