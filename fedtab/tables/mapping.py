"""A site's mapping: how its export becomes the study's table. It never leaves the site."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from fedtab.base.document import Document, as_text, cells, read_text
from fedtab.base.settings import setting, suggestion
from fedtab.errors import MappingError, UsageError, quote
from fedtab.tables import key

DAY_FIRST, MONTH_FIRST = "day-first", "month-first"


def date_format_setting() -> Any:
    def checked(text: Any) -> str | None:
        try:
            if text not in ("", DAY_FIRST, MONTH_FIRST):
                example = datetime(2024, 1, 31).astimezone()
                if datetime.strptime(example.strftime(text), text).year != example.year:
                    return None
        except Exception:  # A wrong type, an unknown directive, or one that is used twice.
            return None
        return str(text)

    allowed = f'"{DAY_FIRST}", "{MONTH_FIRST}", or a pattern with a year, such as "%d/%m/%Y"'
    return setting("", allowed, read=checked, choices=(DAY_FIRST, MONTH_FIRST))


def first_year_setting() -> Any:
    return setting(None, "a year, such as 1930", ge=1700, le=2150)


def _encoding(name: Any) -> str | None:
    try:
        "".encode(name or "utf-8")  # Refuses the codecs that aren't for text.
        return name and codecs.lookup(name).name
    except (LookupError, TypeError, ValueError):
        return None


def _pairs(table: Any) -> object:
    return [[old, as_text(new)] for old, new in table.items()] if type(table) is dict else None


@dataclass(frozen=True)
class _Writing:
    """For the whole file, or for one column."""

    decimal: Literal["", ".", ","] = setting("", '"." or ","')
    date_format: str = date_format_setting()
    first_year: int | None = first_year_setting()


@dataclass(frozen=True)
class LocalColumn(_Writing):
    rename: str = setting("", "the column's name in the study")
    recode: tuple[tuple[str, str], ...] = setting((), 'like { "1" = "male" }', read=_pairs)
    missing: tuple[str, ...] = cells("a list of codes, such as [-9]")
    unit: str = setting("", 'a text, such as "lb"')
    scale: float = setting(1.0, "a number", allow_inf_nan=False)
    offset: float = setting(0.0, "a number", allow_inf_nan=False)
    identifier: bool | None = setting(None, "true or false")


@dataclass(frozen=True, repr=False)
class Database:
    url: str = setting("", 'a text, such as "postgresql://reader@host/records"', is_secret=True)
    query: str = setting("", "a text that holds one SELECT")
    password_file: str = setting("", "a file's path", is_secret=True)
    timeout: float = setting(300.0, "a number of seconds, up to a day", gt=0, le=86_400)
    snapshots: int = setting(3, "a whole number, at least 1", ge=1)


@dataclass(frozen=True)
class Mapping(_Writing):
    encoding: str = setting("", 'an encoding\'s name, such as "cp1250"', read=_encoding)
    separator: str = setting("", 'one character, such as ";" or "\\t"', pattern=r"^[\t !#-~]?$")
    header_row: int | None = setting(None, "a line's number, from 1 to 1,000", ge=1, le=1000)
    sheet: str = setting("", "a sheet's name")
    withhold: tuple[str, ...] = setting((), "a list of columns' names")
    columns: dict[str, LocalColumn] = field(default_factory=dict)
    """By their names in the file."""
    database: Database | None = None
    """In place of a file."""

    def column(self, name: str) -> LocalColumn:
        own = self._by_key.get(key(name), LocalColumn())
        return replace(
            own,
            decimal=own.decimal or self.decimal,
            date_format=own.date_format or self.date_format,
            first_year=own.first_year or self.first_year,
        )

    def withholds(self, name: str, repeats: str = "") -> bool:
        """A column that `repeats` a withheld one's name is withheld too, unless it is renamed."""
        names = [name, repeats] if repeats and not self.column(name).rename else [name]
        return any(key(one) in map(key, self.withhold) for one in names)

    def check_names(self, names: Sequence[str]) -> None:
        """A misspelt name must not leave a column unconverted, or let it out."""
        known = {key(name) for name in names}
        for name in (*self.withhold, *self.columns):
            if key(name) not in known:
                raise MappingError(
                    f"the mapping names a column {quote(name)}, which the file lacks. "
                    + suggestion(name, names, "Use the file's own names.")
                )
        kept = [name for name in names if not self.withholds(name)]
        new = [key(self.column(name).rename or name) for name in kept]
        for name, renamed in zip(kept, new, strict=True):
            if self.column(name).rename and new.count(renamed) > 1:
                raise MappingError(
                    f"the mapping gives column {quote(name)} a name that another column has. "
                    "Rename or withhold that one."
                )

    @cached_property
    def _by_key(self) -> dict[str, LocalColumn]:
        return {key(name): column for name, column in self.columns.items()}


def read_mapping(path: Path | None) -> Mapping:
    if path is None:
        return Mapping()
    try:
        document = Document(read_text(path), path.name)
        columns = document.sections("columns", LocalColumn)
        section = document.values.pop("database", None)
        database = None if section is None else document.parse(Database, section, "database")
        if isinstance(section, dict) and not (section.get("url") and section.get("query")):
            document.refuse("[database] needs both url and query.", "database")
        mapping = document.parse(Mapping, document.values)
        for name, column in columns.items():
            if not column.scale:
                document.refuse("scale can't be 0.", "columns", name, "scale")
        document.finish()
    except UsageError as error:
        raise MappingError(str(error)) from None
    return replace(mapping, columns=columns, database=database)
