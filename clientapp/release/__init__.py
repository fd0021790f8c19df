"""The Release seam: the one door through which anything leaves a site's app.

Handlers shape their statistics to the policy. The door doesn't rely on that, and lets nothing out
that it has no rule for. The audit log is the SuperNode's, so that no app can skip it.
"""

import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any, Protocol

from fedtab.data.profile import ColumnProfile, Numbers, Profile, Recall
from fedtab.errors import DatabaseError, FedtabError, MappingError, PublicError
from fedtab.protocol.masking import Announcement, Closed, Exchange, Identity, Masked
from fedtab.protocol.messages import ErrorCode, Greeting, Receipt
from fedtab.protocol.policy import Policy
from fedtab.protocol.population import Characteristics
from fedtab.protocol.private import Noisy
from fedtab.protocol.rounds import Assessment, Group, Prototypes, SiteResult, Update, Validated
from fedtab.protocol.trees import TreeUpdate
from fedtab.scoring.comparison import Comparison
from fedtab.scoring.intervals import Estimate, Mean
from fedtab.scoring.joining import Gains
from fedtab.scoring.ranking import Tally
from fedtab.scoring.scores import Errors, Scores
from fedtab.tables import Cells
from fedtab.trees.forest import Trees

NO_RECEIPT = Receipt(0, 0, "")


class Release(Protocol):
    def answer(self, value: object, receipt: Receipt) -> tuple[object, Receipt]:
        """What leaves in place of a handler's result. Raises if that must be nothing."""

    def refusal(self, error: Exception) -> tuple[ErrorCode, str]:
        """What leaves in place of an exception."""


_ROWS_BEHIND: dict[type, Callable[[Any], Iterable[int]]] = {
    ColumnProfile: lambda column: (*column.counts.values(), *column.far_off.values()),
    Numbers: lambda numbers: (numbers.count, numbers.zeros),
    Scores: lambda scores: (scores.rows,),
    Group: lambda group: (group.rows,),
    Prototypes: lambda prototypes: prototypes.counts,
    Profile: lambda profile: (profile.train_people, *profile.outcomes.values()),
    Mean: lambda mean: (mean.people,),
    Characteristics: lambda described: described.counts.ravel(),
    **dict.fromkeys((Greeting, Cells, Recall, Update, Assessment, Gains, Validated), lambda _: ()),
    # A leaf's count of people would be one more thing to disclose, so it isn't here to check.
    **dict.fromkeys((TreeUpdate, Trees), lambda _: ()),
    # These are of the rows of their `Scores`.
    **dict.fromkeys((Tally, Errors, Comparison, Estimate), lambda _: ()),
    SiteResult: lambda result: (result.test_rows,),
    **dict.fromkeys((Identity, Announcement, Exchange, Masked, Closed), lambda _: ()),
}
"""Each kind of thing that may leave, and how many rows its statistics rest on; 0 if withheld."""


@dataclass(frozen=True)
class ClearRelease:
    """Sends statistics as they are, if each rests on at least `min-count` rows."""

    policy: Policy

    def answer(self, value: object, receipt: Receipt) -> tuple[object, Receipt]:
        self._admit(value)
        return value, receipt

    def refusal(self, error: Exception) -> tuple[ErrorCode, str]:
        if isinstance(error, MappingError):
            print(error, flush=True)
            details = "`fedtab check`, `fedtab site check` or the site's log has the details."
            what = "its mapping is wrong, or doesn't fit its file"
            if isinstance(error, DatabaseError):
                what = "it can't read its database: the connection or the query failed"
            return ErrorCode.REFUSED, f"{what}. {details}"
        if isinstance(error, FedtabError):
            return ErrorCode.REFUSED, str(error)
        # Any other text may quote a cell, so only the type and the place leave.
        traceback.print_exception(error)
        root = Path(__file__).parents[2]
        frames = traceback.extract_tb(error.__traceback__)
        last = [frame for frame in frames if Path(frame.filename).is_relative_to(root)][-1]
        place = f"{Path(last.filename).relative_to(root)}:{last.lineno} in {last.name}"
        kind = type(error).__name__
        full = isinstance(error, MemoryError) or kind == "ResourceExhaustedError"
        what = f"it ran out of memory ({kind})" if full else f"its code raised {kind}"
        return ErrorCode.RAISED, f"{what} at {place}. The site's log has the details."

    def _admit(self, value: object) -> None:
        if is_dataclass(value):
            rule = _ROWS_BEHIND.get(type(value)) if self._may_leave(type(value)) else None
            if rule is None or any(0 < rows < self.policy.min_count for rows in rule(value)):
                raise FedtabError(f"its policy doesn't let this {type(value).__name__} leave.")
            value = vars(value)
        if isinstance(value, dict | list | tuple):
            for item in value.values() if isinstance(value, dict) else value:
                self._admit(item)

    def _may_leave(self, kind: type) -> bool:
        return True


class MaskedRelease(ClearRelease):
    """Of a site that requires masks. Only its profile, its trees' splits and its final result leave
    without one."""

    def _may_leave(self, kind: type) -> bool:
        of_profile = Profile, ColumnProfile, Numbers, Cells, Recall, Characteristics
        of_result = Validated, SiteResult, Comparison, Estimate, Gains, Mean
        of_masking = Identity, Announcement, Exchange, Masked, Closed
        return kind in (Greeting, Trees, *of_profile, *of_masking, *of_result)


@dataclass(frozen=True)
class PrivateRelease:
    """Of a private run, and of a site with a budget. Nothing leaves that depends on a row, but what
    the `Noiser` has paid for: no receipt, and no error that wasn't vouched for."""

    policy: Policy

    def answer(self, value: object, receipt: Receipt) -> tuple[object, Receipt]:
        if type(value) not in (Greeting, Identity, Announcement, Closed, Noisy):
            raise FedtabError(f"a private run doesn't let this {type(value).__name__} leave.")
        return value, NO_RECEIPT

    def refusal(self, error: Exception) -> tuple[ErrorCode, str]:
        if isinstance(error, PublicError | MappingError) and not isinstance(error, DatabaseError):
            return ClearRelease(self.policy).refusal(error)
        traceback.print_exception(error)
        return ErrorCode.RAISED, "it failed, and under epsilon only the site's log says why."
