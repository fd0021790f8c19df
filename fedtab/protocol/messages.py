"""Every message between the coordinator and a site, and how it rides in a Flower record.

A request carries all that a site needs, so a site that has just restarted can answer any of them.
"""

from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from flwr.app import ConfigRecord, RecordDict

from fedtab.base import codec
from fedtab.data.profile import Profile
from fedtab.data.schema import Schema
from fedtab.errors import FedtabError
from fedtab.protocol.assessment import Assessment
from fedtab.protocol.plan import Plan
from fedtab.protocol.rounds import Chosen, Instruction, Update
from fedtab.training.config import TableConfig

T = TypeVar("T")
_RECORD = "fedtab"


class Request(Generic[T]):
    """A request whose answer is a `T`."""

    message_type: ClassVar[str]
    answer: type[T]


@dataclass(frozen=True)
class Greeting:
    name: str


@dataclass(frozen=True)
class Hello(Request[Greeting]):
    """Asks for the name of a node that was registered without one."""

    message_type = "query.hello"
    answer = Greeting


@dataclass(frozen=True)
class Describe(Request[Profile]):
    message_type = "query.profile"
    answer = Profile

    table: TableConfig


@dataclass(frozen=True)
class Job:
    """What stays the same through a run."""

    table: TableConfig
    schema: Schema
    plan: Plan


@dataclass(frozen=True)
class Train(Request[Update]):
    """One round: score the model on the validation rows, then train it."""

    message_type = "train"
    answer = Update

    job: Job
    instruction: Instruction


@dataclass(frozen=True)
class Finish(Request[Assessment]):
    """Score the chosen model on the test rows, and keep a copy of it."""

    message_type = "evaluate"
    answer = Assessment

    job: Job
    chosen: Chosen
    compare_local: bool


@dataclass(frozen=True)
class Receipt:
    """Goes with every answer."""

    seconds: float
    peak_memory: int
    fingerprint: str
    """A hash of the site's file, by which the coordinator notices a change."""


def pack(*values: object) -> RecordDict:
    """Put values into one record, because each record costs its own requests on every hop."""
    parts = {
        f"{index}/{name}" if index else name: part
        for index, value in enumerate(values)
        for name, part in codec.encode(value).items()
    }
    return RecordDict({_RECORD: ConfigRecord(dict(parts))})


def unpack(kind: type[T], content: RecordDict, index: int = 0) -> T:
    """Read back the value that `pack` was given at `index`."""
    if _RECORD not in content.config_records:
        raise FedtabError(f"the message holds no {kind.__name__}: is the other side a fedtab app?")
    prefix = f"{index}/" if index else ""
    record = content.config_records[_RECORD]
    parts = {key.removeprefix(prefix): record[key] for key in record if key.startswith(prefix)}
    return codec.decode(kind, parts)


def payload_bytes(content: RecordDict) -> int:
    parts = content.config_records[_RECORD].values()
    return sum(len(part) for part in parts if isinstance(part, bytes))
