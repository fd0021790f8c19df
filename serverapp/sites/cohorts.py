"""Gets one whole masked sum, whoever drops out.

A sum needs every site of its cohort. A missing site is asked the same again. Failing that, the
exchange is void, and a smaller cohort is asked under a new number and for no scores: a late reply
could complete the void sum, and the two would then differ by exactly that site's scores.
"""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from fedtab.errors import FedtabError, named_sites
from fedtab.privacy.masks import request_digest, scores_digest
from fedtab.privacy.terms import Terms
from fedtab.protocol.masking import Exchange, Handshake, Masked
from fedtab.protocol.messages import Finish, MaskedFinish, MaskedTrain, Request, Train
from fedtab.protocol.private import Noisy
from fedtab.protocol.rounds import Assessment, SiteResult
from fedtab.tasks import task_of
from serverapp.events import Note
from serverapp.record import Masking, Record
from serverapp.sites import OFFLINE, Miss
from serverapp.sites.handshake import least_cohort
from serverapp.sites.quorum import DROPPED, Quorum, shortfall
from serverapp.sites.validation import validate_total

R = TypeVar("R", Masked, Noisy)
_MOST_RENUMBERINGS = 3


class Step(Protocol[R]):
    """What is to be summed."""

    digest: str
    is_final: bool
    is_masked: bool
    """Otherwise the replies that do come are a sum already."""

    def exchange(self, number: int, cohort: tuple[str, ...]) -> Exchange:
        """Called once for each new exchange, before it is checkpointed."""

    def message(self, handshake: Handshake, exchange: Exchange) -> Request[R]: ...

    def note_refusals(self, replies: Collection[R]) -> None: ...


class MaskedStep(Step[Masked]):
    is_masked = True

    def __init__(self, request: Train | Finish, scores: bool, record: Record) -> None:
        self._request, self._scores, self._record = request, scores, record
        self.digest, self.is_final = request_digest(request).hex(), isinstance(request, Finish)

    def exchange(self, number: int, cohort: tuple[str, ...]) -> Exchange:
        assert self._record.masking is not None
        scored = self._record.masking.scored
        if scores := self._scores:
            kind, wanted = self._request.message_type, (scores_digest(self._request), cohort)
            before = scored.get(kind, wanted)
            if scores := before == wanted or before[0] != wanted[0]:
                scored[kind] = wanted
        rows = sum(one.train_rows for site, one in self._record.profiles.items() if site in cohort)
        return Exchange(number, cohort, rows, scores)

    def message(self, handshake: Handshake, exchange: Exchange) -> Request[Masked]:
        if isinstance(self._request, Train):
            return MaskedTrain(handshake, exchange, self._request)
        return MaskedFinish(handshake, exchange, self._request)

    def note_refusals(self, replies: Collection[Masked]) -> None:
        self._scores = self._scores and not any(reply.scored for reply in replies)


@dataclass
class Cohorts:
    quorum: Quorum
    masking: Masking
    checkpoint: Callable[[], None]
    _failures: Counter[str] = field(default_factory=Counter)
    """In a row."""
    _resting: Counter[str] = field(default_factory=Counter)
    """How many more sums a site sits out. One that always fails would otherwise void them all."""
    _all_answered: bool = False

    def gather(
        self, step: Step[R], need: int, round_: int, dropped: Collection[str] = ()
    ) -> tuple[Exchange, dict[str, R]]:
        need = max(need, least_cohort(self.masking.handshake)) if step.is_masked else need
        out: dict[str, Miss] = {}
        self._resting -= Counter(self._resting.keys())
        if step.is_final:  # There is no later sum for them to rest for.
            self._resting.update(site for site, count in self._failures.items() if count > 1)
        may_repeat, renumberings = True, 0
        while True:
            online = self._online(out, need, round_)
            exchange = self._exchange(step, online, dropped, need, may_repeat)
            for site in sorted(set(dropped) - set(exchange.cohort)):
                self.quorum.note_failure(site, round_, DROPPED.reason)
            self.checkpoint()
            replies, misses = self._ask(step, exchange, need, len(online), round_)
            refused = {site: reply for site, reply in replies.items() if reply.words is None}
            self._all_answered = len(replies) == len(self.masking.handshake)
            if not refused and len(replies) >= (len(exchange.cohort) if step.is_masked else need):
                self._note_cohort(tuple(replies), round_)
                return exchange, replies
            self.masking.void_rounds.append(round_)
            if refused:
                numbers = (reply.next_number for reply in refused.values())
                self.masking.next_number = max(self.masking.next_number, *numbers)
                step.note_refusals(refused.values())
                if (renumberings := renumberings + 1) > _MOST_RENUMBERINGS:
                    misses |= dict.fromkeys(refused, Miss("it refuses every exchange number"))
            for site, miss in misses.items():
                self._failures[site] = max(self._failures[site] + 1, 2 if miss.final else 1)
                self._resting[site] = 2 ** (self._failures[site] - 1)
            out, may_repeat = out | misses, False

    def test(
        self, request: Finish, need: int, round_: int
    ) -> tuple[Assessment | None, dict[str, SiteResult]]:
        """The sum of the test scores, unless that was void, and what each site told beside it."""
        exchange, replies = self.gather(MaskedStep(request, True, self.quorum.record), need, round_)
        terms = Terms(request, exchange)
        total = terms.assessment(terms.added(replies.values()))
        results = {site: one.result for site, one in replies.items() if one.result}
        rows = sum(one.test_rows for one in results.values())
        scores = total.test, total.earlier, *total.subgroups
        validate_total(scores, task_of(request.job.schema), rows)
        return total if exchange.scores else None, results

    def _online(self, out: dict[str, Miss], need: int, round_: int) -> list[str]:
        """At least `need` sites that haven't failed in this step."""
        members = [one.name for one in self.masking.handshake if one.name not in out]
        if self._all_answered and not out:
            return members  # While all goes well, error replies are all the news that we need.
        online = self.quorum.await_sites(members, need if len(members) >= need else 0)
        offline = dict.fromkeys(sorted(set(members) - set(online)), OFFLINE)
        for site in offline:
            self.quorum.note_failure(site, round_, OFFLINE.reason)
        if len(online) < need:
            everyone = len(self.masking.handshake)
            raise FedtabError(shortfall(len(online), everyone, need, round_, out | offline))
        return online

    def _exchange(
        self,
        step: Step[R],
        online: list[str],
        dropped: Collection[str],
        need: int,
        may_repeat: bool,
    ) -> Exchange:
        masking = self.masking
        last = masking.last if masking.asked == step.digest else None
        if last and may_repeat and need <= len(last.cohort) and set(last.cohort) <= set(online):
            return last  # The run was resumed, and gets the very replies that it would have had.
        willing = [site for site in online if site not in dropped and not self._resting[site]]
        cohort = tuple(willing if len(willing) >= need else online)
        exchange = step.exchange(masking.next_number, cohort)
        vars(masking).update(last=exchange, asked=step.digest, next_number=exchange.number + 1)
        return exchange

    def _ask(
        self, step: Step[R], exchange: Exchange, need: int, online: int, round_: int
    ) -> tuple[dict[str, R], dict[str, Miss]]:
        size = len(exchange.cohort)
        wanted = need - (online - size) if step.is_masked else need
        if step.is_final:  # Test scores are sent once, so they are worth waiting for.
            wanted = size if exchange.scores else need
        requests = dict.fromkeys(exchange.cohort, step.message(self.masking.handshake, exchange))
        return self.quorum.collect(requests, wanted, round_, attempts=2)

    def _note_cohort(self, cohort: tuple[str, ...], round_: int) -> None:
        for site in cohort:
            del self._failures[site]
        everyone, cohorts = tuple(one.name for one in self.masking.handshake), self.masking.cohorts
        before = cohorts[-1][1] if cohorts else everyone
        if cohort != before:
            absent = [site for site in everyone if site not in cohort]
            who = f"all but {named_sites(absent)}" if absent else "all sites again"
            self.quorum.emit(Note(f"From round {round_}, sums are of {who}"))
        if not cohorts or cohort != before:
            cohorts.append((round_, cohort))
