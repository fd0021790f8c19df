"""The one codec for structured values: messages, checkpoints and JSON files.

A value is a dataclass whose type hints say how to read it back. Fields may be `bool`, `int`,
`float`, `str`, `bytes`, numeric NumPy arrays, `Literal`, `X | None`, `list[X]`, `tuple[X, ...]`,
`dict[str, X]` or other such dataclasses. Values are checked against the hints in both directions,
so a wrong one is refused where it is sent, by key. A missing field takes its default and an
unknown one is skipped, which is how stored formats grow.
"""

import dataclasses
import io
import json
from collections.abc import Callable, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from fedtab.errors import FedtabError

T = TypeVar("T")
_STRUCTURE = "structure.json"
_SCALARS: dict[Any, tuple[type, ...]] = {
    bool: (bool, np.bool_),
    int: (int, np.integer),
    float: (float, int, np.floating, np.integer),
    str: (str,),
}
_Leaf = Callable[[Any, type, str], Any]


class CodecError(FedtabError):
    def __init__(self, key: str, expected: str, value: object) -> None:
        super().__init__(f"{key} must be {expected}, not {type(value).__name__}")


def encode(value: object) -> dict[str, bytes]:
    """Flatten a dataclass into named parts: its structure as JSON, and each array as `.npy`.

    An array's part is named after its field, such as `global_mean`.
    """
    parts: dict[str, bytes] = {}

    def set_aside(leaf: Any, kind: type, key: str) -> str:
        name = key.rpartition(".")[2]
        if name in parts or not name.isidentifier():
            name = f"part-{len(parts)}"
        parts[name] = leaf if kind is bytes else to_npy(leaf)
        return name

    parts[_STRUCTURE] = json.dumps(_flatten(value, set_aside)).encode()
    return parts


def decode(kind: type[T], parts: Mapping[str, Any]) -> T:
    """Undo `encode`. Parts that are damaged or don't fit `kind` raise a `FedtabError`."""

    def fetch(name: Any, leaf_kind: type, key: str) -> Any:
        part = parts[name]
        leaf = part if leaf_kind is bytes else np.load(io.BytesIO(part), allow_pickle=False)
        return _checked(leaf, leaf_kind, key)

    try:
        return cast(T, _convert(json.loads(parts[_STRUCTURE]), kind, kind.__name__, fetch, True))
    except (KeyError, ValueError, TypeError, EOFError) as error:
        raise FedtabError(f"the {kind.__name__} is damaged ({type(error).__name__})") from error


def to_plain(value: object) -> Any:
    """Turn a dataclass into what `json.dumps` takes, with arrays as lists."""
    return _flatten(value, lambda leaf, kind, key: leaf.hex() if kind is bytes else leaf.tolist())


def from_plain(kind: type[T], plain: object) -> T:
    """Undo `to_plain`. Arrays come back as float64 or int64."""

    def restore(leaf: Any, leaf_kind: type, key: str) -> Any:
        value = bytes.fromhex(leaf) if leaf_kind is bytes else np.array(leaf)
        return _checked(value, leaf_kind, key)

    return cast(T, _convert(plain, kind, kind.__name__, restore, True))


def _flatten(value: object, leaf: _Leaf) -> Any:
    def checked_leaf(item: Any, kind: type, key: str) -> Any:
        return leaf(_checked(item, kind, key), kind, key)

    return _convert(value, type(value), type(value).__name__, checked_leaf, False)


def _convert(value: Any, hint: Any, key: str, leaf: _Leaf, reading: bool) -> Any:
    """Walk `value` along `hint`, from plain data to objects if `reading`, else the other way."""
    origin, arguments = _split(hint)
    if origin in _SCALARS:
        if not isinstance(value, _SCALARS[origin]) or (type(value) is bool and origin is not bool):
            raise CodecError(key, origin.__name__, value)
        return origin(value)
    if origin is Literal:
        if not isinstance(value, str | int) or value not in arguments:
            raise CodecError(key, f"one of {arguments}", value)
        return value
    if origin in (Union, UnionType) and len(arguments) == 2 and arguments[1] is NoneType:
        return None if value is None else _convert(value, arguments[0], key, leaf, reading)
    if origin in (bytes, np.ndarray):
        return leaf(value, origin, key)
    if origin is list or (origin is tuple and arguments[1:] == (...,)):
        if not isinstance(value, list | tuple):
            raise CodecError(key, "a list", value)
        items = (
            _convert(v, arguments[0], f"{key}[{i}]", leaf, reading) for i, v in enumerate(value)
        )
        return origin(items) if reading else list(items)
    if origin is dict:
        if not isinstance(value, dict) or not all(isinstance(name, str) for name in value):
            raise CodecError(key, "a dict with text keys", value)
        # A dict's keys may be cell values, so an error gives the position.
        return {
            name: _convert(item, arguments[1], f"{key}[{i}]", leaf, reading)
            for i, (name, item) in enumerate(value.items())
        }
    if dataclasses.is_dataclass(origin):
        return _convert_fields(value, origin, key, leaf, reading)
    raise CodecError(key, "of a type that the codec supports", value)


def _convert_fields(value: Any, kind: Any, key: str, leaf: _Leaf, reading: bool) -> Any:
    if not isinstance(value, dict if reading else kind):
        raise CodecError(key, f"a {kind.__name__}", value)
    given = value if reading else vars(value)
    fields = {
        name: _convert(given[name], hint, f"{key}.{name}", leaf, reading)
        for name, hint in _fields(kind).items()
        if name in given
    }
    try:
        return kind(**fields) if reading else fields
    except TypeError as error:
        raise FedtabError(f"{key} is incomplete: {error}") from error


@cache
def _split(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    origin = get_origin(hint) or hint
    if hasattr(origin, "__value__"):  # A `type` statement, which NDArray is from NumPy 2.5 on.
        return _split(origin.__value__)
    return origin, get_args(hint)


@cache
def _fields(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def _checked(value: Any, kind: type, key: str) -> Any:
    if kind is bytes and not isinstance(value, bytes):
        raise CodecError(key, "bytes", value)
    if kind is np.ndarray and not (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
        raise CodecError(key, "an array of numbers", value)
    return value


def to_npy(array: NDArray[Any]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()
