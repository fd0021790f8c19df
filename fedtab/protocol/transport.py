"""How messages ride in Flower's: their record and their time limit."""

from typing import TypeVar

from flwr.app import ConfigRecord, RecordDict

from fedtab.base import codec
from fedtab.errors import FedtabError

T = TypeVar("T")
_RECORD = "fedtab"
TTL_MARGIN = 400.0
"""A message lives this much longer than the site may work on it, which is how the site learns its
time limit. The margin is above the 305 s by which Flower lets a site's clock be behind."""


def pack(*values: object) -> RecordDict:
    """Put values into one record, because each record costs its own requests on every hop."""
    parts = {
        f"{index}/{name}" if index else name: part
        for index, value in enumerate(values)
        for name, part in codec.encode(value).items()
    }
    return RecordDict({_RECORD: ConfigRecord(dict(parts))})


def unpack(kind: type[T], content: RecordDict, index: int = 0, default: T | None = None) -> T:
    """Read back the value that `pack` was given at `index`."""
    if _RECORD not in content.config_records:
        raise FedtabError(f"the message holds no {kind.__name__}: is the other side a fedtab app?")
    prefix = f"{index}/" if index else ""
    record = content.config_records[_RECORD]
    parts = {key.removeprefix(prefix): record[key] for key in record if key.startswith(prefix)}
    return codec.decode(kind, parts) if parts or default is None else default


def payload_bytes(content: RecordDict) -> int:
    parts = content.config_records[_RECORD].values()
    return sum(len(part) for part in parts if isinstance(part, bytes))
