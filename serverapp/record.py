"""All that a run knows. It is the checkpoint, and the summary and report are made from it."""

from dataclasses import dataclass, field
from typing import Literal

from fedtab.data.profile import Habits, Profile
from fedtab.data.study import Study
from fedtab.protocol.masking import Exchange, Handshake
from fedtab.protocol.messages import Earlier, Job
from fedtab.protocol.population import Breakdown
from fedtab.protocol.private import Ruler, Spending
from fedtab.protocol.rounds import Assessment, Chosen, SiteResult, Validated
from fedtab.scoring.intervals import Estimate
from fedtab.scoring.scores import Scores
from fedtab.tasks.explanations import Effect
from fedtab.training.config import RunConfig
from fedtab.training.learning import Learning

_MOST_COLUMNS = 200


@dataclass(frozen=True)
class Failure:
    site: str
    round: int
    """The round in progress: 0 before the first, and the last one's number after it."""
    reason: str


@dataclass(frozen=True)
class Cost:
    """What a site has spent on the run. Bytes are message payloads, seen from the site."""

    seconds: float = 0.0
    bytes_sent: int = 0
    bytes_received: int = 0
    peak_memory: int = 0


@dataclass(frozen=True)
class Round:
    """A finished round. Sites score its model in the next exchange, so metrics arrive later."""

    number: int
    seconds: float
    sites: tuple[str, ...]
    """Those whose training went into this round's model."""
    train_loss: float | None
    """None under epsilon."""
    metrics: dict[str, float] = field(default_factory=dict)
    """From the merged statistics of the sites' validation rows."""
    site_metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    server_metrics: dict[str, float] = field(default_factory=dict)
    """On the coordinator's val.csv, if it has one."""


@dataclass
class Masking:
    """What a masked or private run keeps of its exchanges. None of it is secret."""

    handshake: Handshake
    next_number: int = 1
    last: Exchange | None = None
    """Stored before it is sent, so that a resumed run can ask the very same."""
    asked: str = ""
    """The digest of the `last` one's request."""
    scored: dict[str, tuple[str, tuple[str, ...]]] = field(default_factory=dict)
    """By kind of request: the digest of the last scores that were asked for, and of whom."""
    cohorts: list[tuple[int, tuple[str, ...]]] = field(default_factory=list)
    """The first sum's round and sites, and those of each sum whose sites differ from the last's."""
    void_rounds: list[int] = field(default_factory=list)
    validation: Scores | None = None
    """The best round's. To ask again at the end would be to ask a second cohort for the same."""
    tested_round: int = 0
    total: Assessment | None = None
    results: dict[str, SiteResult] = field(default_factory=dict)
    """These two, of that round's model, take the place of `Record.assessments`."""


@dataclass
class Privacy:
    """What a run under epsilon has spent, and what it got for that."""

    spent: dict[str, Spending] = field(default_factory=dict)
    """By purpose. An exchange counts from before it is sent, whoever answers it."""
    count: Estimate | None = None
    """Of the training rows, or of their people."""
    dilution: float = 1.0
    """How many times more noise a total has than is needed, since several sites add it."""
    chosen: Chosen | None = None
    ruler: Ruler = field(default_factory=Ruler)
    estimates: dict[str, Estimate] = field(default_factory=dict)
    """On the test rows. Each interval is for the value without noise, on the same rows."""
    warnings: list[str] = field(default_factory=list)

    @property
    def total(self) -> Spending:
        return sum(self.spent.values(), Spending())

    @property
    def is_test_lost(self) -> bool:
        return bool(self.total.test and not self.estimates)


@dataclass(frozen=True)
class Novelties:
    """What the sites have, and an earlier model didn't know."""

    columns: tuple[str, ...] = ()
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    classes: tuple[str, ...] = ()
    are_used: bool = True


@dataclass(frozen=True)
class Drift:
    column: str
    site: str | None
    """None for all together."""
    measure: str
    category: str | None
    then: float
    now: float
    size: float
    """In standard deviations."""


@dataclass
class Retraining:
    """What a run with `init-from` keeps of the earlier one."""

    run_id: str
    model: Earlier
    lineage: dict[str, tuple[str, ...]]
    """The runs behind that model, oldest first, and the sites that should remember each."""
    novelties: Novelties = field(default_factory=Novelties)
    drift: list[Drift] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    test_rows: dict[str, str] = field(default_factory=dict)
    """The earlier run's `split_id`, for each site whose test rows are still the same."""


@dataclass
class Record:
    """Filled in as the run goes, so a run that fails early has empty fields."""

    run_id: str
    started: str
    """In ISO 8601, UTC."""
    config: RunConfig
    versions: dict[str, str]
    code_digest: str
    status: Literal["running", "completed", "failed"] = "running"
    error: str = ""
    seconds: float = 0.0
    expected: tuple[str, ...] = ()
    """The sites of the roll call. Those that came have a profile."""
    study: Study = field(default_factory=Study)
    habits: Habits | None = None
    profiles: dict[str, Profile] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)
    job: Job | None = None
    model_digest: str = ""
    """Of the module that defines a user's own model, which must not change before a resume."""
    strategy_digest: str = ""
    learning: Learning | None = None
    rounds: list[Round] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    costs: dict[str, Cost] = field(default_factory=dict)
    assessments: dict[str, Assessment] = field(default_factory=dict)
    server_scores: Scores | None = None
    """The chosen model on the coordinator's val.csv."""
    masking: Masking | None = None
    privacy: Privacy | None = None
    breakdown: Breakdown = field(default_factory=Breakdown)
    outside: dict[str, Validated] = field(default_factory=dict)
    outside_total: Assessment | None = None
    """Their masked sum, if they were enough for one."""
    effects: dict[str, Effect] = field(default_factory=dict)
    retraining: Retraining | None = None

    @property
    def has_begun(self) -> bool:
        """Whether a resume must go on from here, and can't start afresh."""
        return bool(self.rounds or (self.privacy and self.privacy.spent))

    @property
    def members(self) -> tuple[str, ...]:
        """The sites that take part."""
        if self.privacy and self.masking:
            return tuple(one.name for one in self.masking.handshake)
        return tuple(self.profiles)

    @property
    def measured_columns(self) -> list[str]:
        """Those whose importance is known, which are all unless there are hundreds."""
        assert self.job is not None
        total = self.masking.total if self.masking else None
        measured = {c for one in (total, *self.assessments.values()) if one for c in one.importance}
        return [c for c in self.job.schema.groups if c in measured or not measured][:_MOST_COLUMNS]

    def advance(self, learning: Learning, rounds: list[Round]) -> None:
        """In one step, since the signal that stops a run can come between any two."""
        vars(self).update(learning=learning, rounds=rounds)
