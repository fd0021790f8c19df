"""Gets enough sound answers to go on, and records each site that failed to give one."""

import hashlib
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from fedtab.errors import FedtabError, quote, quote_some
from fedtab.protocol.messages import Request
from serverapp.events import say
from serverapp.record import Cost, Failure, Record
from serverapp.sites.flower import Answer, Federation, Miss

T = TypeVar("T")
_MOST_ATTEMPTS = 3
_POLL = 0.2
_CHANGED = "its file has changed since the run began. Put the old file back, or start a new run."
_DROPPED = Miss("it dropped out, as site-dropout asks")


def drops_out(rate: float, seed: int, site: str, round_: int) -> bool:
    """A seeded coin that depends on nothing but its arguments."""
    drawn = hashlib.sha256(f"{seed}/{round_}/{site}".encode()).digest()
    return int.from_bytes(drawn[:6]) < rate * 2**48


@dataclass
class Quorum:
    federation: Federation
    record: Record
    _said: dict[str, str] = field(default_factory=dict)

    def gather(
        self,
        requests: Mapping[str, Request[T]],
        need: int,
        round_: int,
        fault: Callable[[str, T], str | None] = lambda site, value: None,
        dropped: Iterable[str] = (),
    ) -> dict[str, T]:
        """Ask every site once. With fewer than `need` sound answers, ask the others again as they
        come back, for up to wait-timeout. The result is sorted by site."""
        answers: dict[str, T] = {}
        misses = dict.fromkeys(dropped, _DROPPED)
        for site in misses:
            self.note_failure(site, round_, _DROPPED.reason)
        attempts: Counter[str] = Counter()
        asking = [site for site in requests if site not in misses]
        while True:
            attempts.update(asking)
            for site, result in self.federation.ask(
                {s: requests[s] for s in asking}, round_
            ).items():
                if isinstance(result := self._vetted(site, result, fault), Miss):
                    misses[site] = result
                    self.note_failure(site, round_, result.reason)
                    continue
                answers[site] = result.value
                if misses.pop(site, None) or self._said.get(site):
                    say(f"Site {quote(site)} is back in round {round_}")
                self._said.pop(site, None)
            if len(answers) >= need:
                return dict(sorted(answers.items()))
            hopeful = [s for s in misses if not misses[s].final and attempts[s] < _MOST_ATTEMPTS]
            asking = self._await_return(hopeful) if len(answers) + len(hopeful) >= need else []
            if not asking:
                raise FedtabError(_shortfall(len(answers), len(requests), need, round_, misses))

    def note_failure(self, site: str, round_: int, reason: str) -> None:
        failure = Failure(site, round_, reason)
        if failure not in self.record.failures[-100:]:
            self.record.failures.append(failure)
        if self._said.get(site) != reason:
            when = f" in round {round_}" if round_ else ""
            say(f"warning: site {quote(site)} failed{when}: {reason}")
        self._said[site] = reason

    def _vetted(
        self, site: str, result: Answer[T] | Miss, fault: Callable[[str, T], str | None]
    ) -> Answer[T] | Miss:
        if isinstance(result, Miss):
            return result
        receipt, before = result.receipt, self.record.costs.get(site, Cost())
        self.record.costs[site] = Cost(
            before.seconds + receipt.seconds,
            before.bytes_sent + result.bytes_sent,
            before.bytes_received + result.bytes_received,
            max(before.peak_memory, receipt.peak_memory),
        )
        if self.record.fingerprints.setdefault(site, receipt.fingerprint) != receipt.fingerprint:
            return Miss(_CHANGED, final=True)
        reason = fault(site, result.value)
        return Miss(reason, final=True) if reason else result

    def _await_return(self, sites: list[str]) -> list[str]:
        seconds = self.record.config.wait_timeout
        deadline = time.monotonic() + seconds
        announced = False
        while not (back := [site for site in self.federation.available() if site in sites]):
            if time.monotonic() > deadline:
                break
            if not announced:
                say(f"Too few sites to go on. Waiting up to {seconds:g} s for {quote_some(sites)}")
                announced = True
            time.sleep(_POLL)
        return back


def _shortfall(got: int, asked: int, need: int, round_: int, misses: dict[str, Miss]) -> str:
    by_reason: dict[str, list[str]] = {}
    for site, miss in sorted(misses.items()):
        by_reason.setdefault(miss.reason, []).append(site)
    what = f"round {round_} lost its quorum" if round_ else "the run can't start"
    lines = [f"{what}: it needs {need} of the {asked} sites, and {got} gave a usable answer."]
    for reason, sites in by_reason.items():
        lines.append(f"  site{'s' * (len(sites) > 1)} {quote_some(sites, 20)}: {reason}")
    return "\n".join(lines)
