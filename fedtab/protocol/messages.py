"""Every message between the coordinator and a site.

A request carries all that a site needs, so a site that has just restarted can answer any of them.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import ClassVar, Generic, TypeVar

from fedtab.data.profile import Habits, Profile
from fedtab.data.schema import Schema
from fedtab.data.study import Study
from fedtab.protocol.masking import (
    Announcement,
    Closed,
    Exchange,
    Handshake,
    Identity,
    Masked,
    Member,
)
from fedtab.protocol.plan import Plan
from fedtab.protocol.population import Breakdown
from fedtab.protocol.rounds import Assessment, Chosen, Instruction, Update, Validated
from fedtab.protocol.trees import TREE_SHARES, Added
from fedtab.tables import key

T = TypeVar("T")


@dataclass(frozen=True)
class Intent:
    """What a site's policy limits of a run's training."""

    strategy: str
    batch_size: int | None
    """None if the plan is still to choose it."""
    masked: bool
    trees: bool = False


class Request(Generic[T]):
    """A request whose answer is a `T`."""

    message_type: ClassVar[str]
    answer: type[T]
    is_private: ClassVar[bool] = False
    """Whether it belongs to a run under epsilon."""

    @property
    def intent(self) -> Intent | None:
        return None


@dataclass(frozen=True)
class Greeting:
    name: str


@dataclass(frozen=True)
class Hello(Request[Greeting]):
    """Asks for the name of a node that was registered without one."""

    message_type = "query.hello"
    answer = Greeting


@dataclass(frozen=True)
class TableConfig:
    """The run config's keys and the study, by which a table becomes features, target and split."""

    label: str
    task: str | None
    ignore_columns: tuple[str, ...]
    categorical_columns: tuple[str, ...]
    seed: int
    group_column: str | None = ""
    """None to recognise one. The default is for runs that were stored without this field."""
    study: Study = field(default_factory=Study)
    event: str = ""
    event_values: tuple[str, ...] = ()
    horizon: float | None = None
    split_column: str = ""
    test_from: str = ""
    subgroups: tuple[str, ...] = ()
    earlier_runs: tuple[str, ...] = ()
    """Those whose model this run goes on from, oldest first."""

    def kind_of(self, column: str) -> str:
        """As the run config or else the study declares it; "" if it is to be guessed."""
        if key(column) in map(key, self.ignore_columns):
            return "ignore"
        if key(column) in map(key, self.categorical_columns):
            return "category"
        return self.study.column(column).kind


OF_ANY_LABEL = ("split_column", "test_from", "subgroups")
OF_DESIGN = ("event", "event_values", "horizon", *OF_ANY_LABEL)
"""Fields that a `TableConfig`, a run config and a study all have under one name."""


@dataclass(frozen=True)
class Describe(Request[Profile]):
    message_type = "query.profile"
    answer = Profile

    table: TableConfig
    intent: Intent | None = None
    """So that a site can refuse a run at its start. A check has none."""


@dataclass(frozen=True)
class Job:
    """What stays the same through a run."""

    table: TableConfig
    schema: Schema
    plan: Plan

    def intent(self, masked: bool) -> Intent:
        return Intent(self.plan.strategy, self.plan.batch_size, masked, bool(self.plan.trees))


@dataclass(frozen=True)
class Train(Request[Update]):
    """One round: score the model on the validation rows, then train it."""

    message_type = "train"
    answer = Update

    job: Job
    instruction: Instruction

    @property
    def intent(self) -> Intent:
        return self.job.intent(masked=False)

    def tree_sums(self, scores: bool) -> dict[Added, tuple[int, ...]]:
        """The shape of each that a reply holds, with `scores` or without."""
        sent, shapes = self.instruction, dict[Added, tuple[int, ...]]()
        if (state := sent.boosting) and (plan := self.job.plan.trees):
            is_blend = bool(self.job.plan.network)
            if scores:
                shapes["trial_losses"] = (2 + len(TREE_SHARES) * is_blend,)
            if scores and is_blend and len(self.job.schema.classes) == 2:
                shapes["shortfall"] = (1,)
            _, leaves, width = state.forest.values.shape
            if sent.train and state.pending:
                shapes["leaf_sums"] = len(state.pending), leaves, 2 * width
            if sent.train and state.is_growing and plan.offsets:
                shapes["offset_sums"] = plan.offsets, 2
        return shapes


@dataclass(frozen=True)
class Earlier:
    """The model that a run started from."""

    schema: Schema
    plan: Plan
    chosen: Chosen

    def job(self, now: Job) -> Job:
        return Job(now.table, self.schema, self.plan)


@dataclass(frozen=True)
class Finish(Request[Assessment]):
    """Score the chosen model on the test rows, and keep a copy of it."""

    message_type = "evaluate"
    answer = Assessment

    job: Job
    chosen: Chosen
    compare_local: bool
    study_text: str = ""
    habits: Habits | None = None
    """These two go with the site's copy of the model."""
    breakdown: Breakdown = field(default_factory=Breakdown)
    trained: tuple[str, ...] | None = None
    """If given, this is outside validation: all but these sites test on all their rows."""
    earlier: Earlier | None = None
    """To be scored on the same test rows."""

    @property
    def intent(self) -> Intent:
        return self.job.intent(masked=False)


@dataclass(frozen=True)
class Validate(Request[Validated]):
    """Outside validation at one site, which has no sum to hide in."""

    message_type = "evaluate.outside"
    answer = Validated

    request: Finish
    masked: bool = False
    """Whether the run has masks, so that no statistics are wanted in the clear."""
    is_probe: bool = False
    """If so, the site only says whether it could."""


@dataclass(frozen=True)
class Identify(Request[Identity]):
    message_type = "query.identity"
    answer = Identity

    roster: tuple[Member, ...] = ()
    """If given, the site keeps it for its operator to check and pin."""


@dataclass(frozen=True)
class Announce(Request[Announcement]):
    message_type = "query.handshake"
    answer = Announcement

    sites: int
    """How many are asked. It stands in for the size of a roster at a site that has pinned none."""
    resumed: Handshake = ()
    """A site that still holds its secret for this one announces the same again."""


@dataclass(frozen=True)
class MaskedTrain(Request[Masked]):
    message_type = "train.masked"
    answer = Masked

    handshake: Handshake
    exchange: Exchange
    request: Train

    @property
    def intent(self) -> Intent:
        return self.request.job.intent(masked=True)


@dataclass(frozen=True)
class MaskedFinish(Request[Masked]):
    message_type = "evaluate.masked"
    answer = Masked

    handshake: Handshake
    exchange: Exchange
    request: Finish

    @property
    def intent(self) -> Intent:
        return self.request.job.intent(masked=True)


@dataclass(frozen=True)
class Close(Request[Closed]):
    """The run is over, so the site can delete its secret."""

    message_type = "query.close"
    answer = Closed

    handshake: Handshake


@dataclass(frozen=True)
class Origin:
    """Goes with every request."""

    run: str = ""
    """The id with which the run began. Flower gives each resume another."""
    may_resume: bool = False
    """False for a check or an evaluation."""


@dataclass(frozen=True)
class Receipt:
    """Goes with every answer."""

    seconds: float
    peak_memory: int
    fingerprint: str
    """A hash of the site's file, by which the coordinator notices a change."""


class ErrorCode(IntEnum):
    """Why a reply is an error. Values below 100 are Flower's own."""

    RAISED = 2
    MESSAGE_LOST = 3
    REPLY_LOST = 4
    OFFLINE = 5
    WORKER_DIED = 8
    REFUSED = 100
    """The site's file or policy stands in the way, so asking again is pointless."""
    TIMED_OUT = 101
