"""Settings that people write: a flat dataclass, whose keys have dashes for underscores."""

import difflib
import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field, fields
from functools import cache
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from fedtab.errors import UsageError, quote

T = TypeVar("T")
Value = bool | int | float | str
adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class SettingsError(UsageError):
    def __init__(self, by_key: dict[str, str]) -> None:
        super().__init__("\n".join(by_key.values()))
        self.by_key = by_key


def suggestion(wrong: str, known: Iterable[str], otherwise: str = "", cutoff: float = 0.6) -> str:
    names = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(wrong.casefold(), names, 1, cutoff)
    return f"Did you mean {quote(names[close[0]])}?" if close else otherwise


def setting(default: Any, allowed: str, **rules: Any) -> Any:
    """A field. `rules` are those of `pydantic.Field`, `read` converts what was written, and a
    wrong text is compared with the `choices`."""
    return field(default=default, metadata={"allowed": allowed, **rules})


def pairs(text: str) -> dict[str, float]:
    """Of a text such as "a=1,b=0.5". Any other raises `ValueError`."""
    parts = [part.rpartition("=") for part in text.split(",") if part.strip()]
    found = {name.strip(): float(number) for name, _, number in parts}
    if "" in found or len(found) < len(parts) or not all(map(math.isfinite, found.values())):
        raise ValueError(text)
    return found


def keys(kind: Any) -> dict[str, Any]:
    return {one.name.replace("_", "-"): one for one in fields(kind)}


def written(settings: object) -> dict[str, Any]:
    return {key: getattr(settings, one.name) for key, one in keys(settings).items()}


def parse(kind: type[T], values: Mapping[str, Any], subject: str, others: Iterable[str] = ()) -> T:
    """Check every key and value, and name all that are wrong in one `UsageError`.

    A setting whose default is None takes "auto" for that. `others` are keys that the caller reads.
    """
    known, given, problems = keys(kind), {}, {}
    for key, value in values.items():
        if one := known.get(key):
            read: Callable[[Any], Any] = one.metadata.get("read", lambda value: value)
            given[one.name] = None if (value, one.default) == ("auto", None) else read(value)
        else:
            close = difflib.get_close_matches(key, names := [*known, *others], n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(names)}."
            problems[key] = f"{subject} has no key {quote(key)}. {hint}"
    try:
        text = json.dumps(given, default=lambda _: {})  # Such as TOML's dates, which fit no key.
        settings = adapter(kind).validate_json(text, strict=True)
    except ValidationError as error:
        for found in error.errors():
            if not found["loc"]:
                raise UsageError(f"{subject} holds text that isn't Unicode.") from None
            key = str(found["loc"][0]).replace("_", "-")
            problems[key] = _problem(key, known[key], values.get(key), found["msg"])
    if problems:
        raise SettingsError(problems)
    return cast(T, settings)


def _problem(key: str, one: Any, value: object, message: str) -> str:
    if value is None:
        return f"{key} is missing."
    allowed = one.metadata.get("allowed", message.removeprefix("Input should be "))
    or_auto = ', or "auto"' if one.default is None else ""
    given = quote(value) if isinstance(value, str) else str(value).lower()
    if one.metadata.get("is_secret"):
        return f"{key} must be {allowed}."
    hint = suggestion(str(value), one.metadata.get("choices", ()))
    return f"{key} must be {allowed}{or_auto}, but is {given}. {hint}".rstrip()
