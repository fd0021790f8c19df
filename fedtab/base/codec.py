"""The one codec for structured values: messages, checkpoints and JSON files.

A value is a dataclass, whose fields are what JSON holds, `fedtab.base.arrays` or other dataclasses.
Pydantic checks it against its type hints in both directions, so a wrong one is refused where it is
sent. A missing field takes its default and an unknown one is skipped, which is how stored formats
grow. A field keeps the name under which it was first stored as `metadata={"alias": name}`.
"""

import io
import json
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, cast

import numpy as np
from pydantic import ValidationError

from fedtab.base.arrays import Array
from fedtab.base.settings import adapter
from fedtab.errors import FedtabError

T = TypeVar("T")
_STRUCTURE = "structure.json"


def encode(value: object) -> dict[str, bytes]:
    """Flatten a dataclass into named parts: its structure as JSON, and each array as `.npy`.

    An array is always a field of a dataclass. Its part is named after it, such as `global_mean`.
    """
    leaves: dict[str, Any] = {}

    def set_aside(leaf: Any, name: str) -> str:
        name = f"part-{len(leaves)}" if name in leaves else name
        leaves[name] = leaf
        return name

    structure = _to_json(value, set_aside)
    _from_json(type(value), structure, lambda name, _: leaves[name])
    parts = {name: v if isinstance(v, bytes) else to_npy(v) for name, v in leaves.items()}
    return parts | {_STRUCTURE: structure.encode()}


def decode(kind: type[T], parts: Mapping[str, Any]) -> T:
    """Undo `encode`. Parts that are damaged or don't fit `kind` raise a `FedtabError`."""

    def fetch(name: str, is_bytes: bool) -> Any:
        part = parts[name]
        return part if is_bytes else np.lib.format.read_array(io.BytesIO(part), allow_pickle=False)

    if not isinstance(parts.get(_STRUCTURE), bytes):
        raise FedtabError(f"the {kind.__name__} is damaged: it has no structure")
    return _from_json(kind, parts[_STRUCTURE], fetch)


def to_plain(value: object) -> Any:
    """Turn a dataclass into what `json.dumps` takes, with arrays as lists."""
    return json.loads(_to_json(value, lambda v, _: v.hex() if type(v) is bytes else v.tolist()))


def from_plain(kind: type[T], plain: object) -> T:
    """Undo `to_plain`. Arrays come back as float64 or int64."""
    return _from_json(kind, json.dumps(plain), lambda numbers, _: np.array(numbers))


def to_npy(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def zipped(parts: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return buffer.getvalue()


def unzipped(content: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def _to_json(value: object, leaf: Callable[[Any, str], Any]) -> str:
    def plain(item: Any) -> Any:
        if not is_dataclass(item):
            if isinstance(item, np.generic):
                return item.item()
            raise FedtabError(f"{type(value).__name__} can't hold a {type(item).__name__}")
        named = ((f.metadata.get("alias", f.name), getattr(item, f.name)) for f in fields(item))
        return {k: leaf(v, k) if isinstance(v, np.ndarray | bytes) else v for k, v in named}

    return json.dumps(value, default=plain)


def _from_json(kind: type[T], text: str | bytes, fetch: Callable[[Any, bool], Any]) -> T:
    def checked(name: Any, wanted: Any) -> Any:
        with suppress(Exception):  # A damaged array's header can make NumPy raise nearly anything.
            leaf = fetch(name, wanted is bytes)
            if type(leaf) is bytes if wanted is bytes else np.asarray(leaf).dtype.kind in "biuf":
                return leaf
        raise ValueError("it should be bytes or an array of numbers")

    try:
        return cast(T, adapter(kind).validate_json(text, strict=True, context=checked))
    except ValidationError as error:
        first = error.errors()[0]
        # Further down, the place may hold a dict's key, and that may be a cell's value.
        place = ".".join(map(str, (kind.__name__, *first["loc"][:1])))
        raise FedtabError(f"{place} is malformed ({first['msg']})") from None
