"""A TOML file of nested settings that people edit. Each mistake is told with its line."""

import tomllib
from bisect import bisect_left
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any, TypeVar

from fedtab.base.settings import SettingsError, parse, setting
from fedtab.errors import UsageError, failing_to, quote

T = TypeVar("T")
FORMAT_VERSION = 1
_MOST_PROBLEMS = 12


def read_text(path: Path) -> str:
    with failing_to(f"read {quote(path)}", UsageError):
        try:
            return path.read_text("utf-8-sig")
        except UnicodeError:
            raise UsageError(f"{quote(path.name)} isn't UTF-8. Save it as that.") from None


def as_text(cell: object) -> object:
    """A TOML value as a cell would spell it. Anything else stays, to be refused."""
    return str(cell) if isinstance(cell, int | float | date) else cell


def cells(allowed: str) -> Any:
    """A setting that lists values of cells."""
    return setting((), allowed, read=lambda v: [*map(as_text, v)] if type(v) is list else v)


class Document:
    def __init__(self, text: str, name: str) -> None:
        self.name, self._lines = name, text.split("\n")
        self._problems: list[tuple[tuple[str, ...], str]] = []
        try:
            self.values = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise UsageError(
                f"{name} isn't valid TOML: {error}. Texts need straight double quotes, "
                'as in label = "outcome", and so do names with spaces.'
            ) from None
        if (version := self.values.pop("format-version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise UsageError(f"{name} has format-version {version!r}. Upgrade fedtab to read it.")

    def parse(self, kind: type[T], values: Any, *path: str, sections: tuple[str, ...] = ()) -> T:
        """One table's flat settings. If they are wrong, `finish` says so."""
        try:
            if isinstance(values, dict):
                return parse(kind, values, "this section" if path else "it", sections)
            self.refuse(f"{quote(path[-1])} must be a section, with keys under it.", *path)
        except SettingsError as error:
            for key, problem in error.by_key.items():
                self.refuse(problem, *path, key)
        return kind()

    def sections(self, key: str, kind: type[T]) -> dict[str, T]:
        """Take out the tables `[key.NAME]`."""
        tables = self.values.pop(key, {})
        if not isinstance(tables, dict):
            self.refuse(f"{key} must be sections, such as [{key}.age].", key)
            return {}
        return {name: self.parse(kind, values, key, name) for name, values in tables.items()}

    def refuse(self, problem: str, *path: str) -> None:
        self._problems.append((path, problem))

    def finish(self) -> None:
        found = sorted((self.line(*path), text) for path, text in self._problems[:_MOST_PROBLEMS])
        if found:
            raise UsageError("\n".join(f"{self.name}, line {n}: {text}" for n, text in found))

    def line(self, *path: str) -> int:
        """Where a key is set. tomllib keeps no places, so find the shortest start that has it."""

        def has_it(lines: int) -> bool:
            for end in range(lines, len(self._lines) + 1):  # On to the end of a long value.
                with suppress(tomllib.TOMLDecodeError):
                    found: Any = tomllib.loads("\n".join(self._lines[:end]) + "\n")
                    for key in path:
                        found = found.get(key) if isinstance(found, dict) else None
                    return found is not None
            return True

        return bisect_left(range(len(self._lines)), True, key=has_it)
