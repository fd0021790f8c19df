"""What a site does for each request.

TensorFlow is imported by the handlers that need it, since a stock SuperNode starts a new process
for every message.
"""

import resource
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from clientapp import private
from clientapp.data.table import SiteTable
from clientapp.release import NO_RECEIPT
from clientapp.site import Site
from fedtab.errors import PublicError, public
from fedtab.protocol.masking import Closed, Identity, Masked
from fedtab.protocol.messages import (
    Announce,
    Close,
    Describe,
    Finish,
    Greeting,
    Hello,
    Identify,
    MaskedFinish,
    MaskedTrain,
    Receipt,
    Request,
    Train,
    Validate,
)
from fedtab.protocol.rounds import Assessment, Update, Validated


def respond(site: Site, request: Request[Any]) -> tuple[object, Receipt]:
    site = replace(site, is_private=request.is_private)
    if handler := _WITHOUT_TABLE.get(type(request)):
        with public():
            return site.release.answer(handler(request, site), NO_RECEIPT)
    if request.is_private:
        return site.release.answer(private.respond(site, request), NO_RECEIPT)
    if site.policy.has_budget:
        raise PublicError(
            "its policy has an epsilon-budget, so it answers only private runs. Set epsilon, as "
            "in -c epsilon=1."
        )
    if request.intent:
        site.policy.require_allowed(request.intent)
    began, table = time.monotonic(), site.table()
    value, fingerprint = HANDLERS[type(request)](request, site, table), table.fingerprint
    table.require_current()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    return site.release.answer(value, Receipt(time.monotonic() - began, peak, fingerprint))


def _train(request: Train, site: Site, table: SiteTable) -> Update:
    from clientapp.training import train

    return train(request, table.split(request.job.table, request.job.schema), site)


def _finish(request: Finish, site: Site, table: SiteTable) -> Assessment:
    from clientapp.evaluation.assessment import assess
    from clientapp.evaluation.own_copy import keep_model

    splits = table.split(request.job.table, request.job.schema)
    keep_model(request, site.model_folder)
    table.remember(site.origin.run, splits, request.job.schema)
    return assess(request, splits, site)


def _validate(request: Validate, site: Site, table: SiteTable) -> Validated:
    from clientapp.evaluation.outside import validate

    return validate(request, site, table)


def _masked_train(masked: MaskedTrain, site: Site, table: SiteTable) -> Masked:
    def work(seed: bytes, _: object) -> Update:
        return _train(masked.request, replace(site, seed=seed), table)

    return site.masker.answer(masked, table.fingerprint, work)


def _masked_finish(masked: MaskedFinish, site: Site, table: SiteTable) -> Masked:
    from clientapp.evaluation.outside import assess_outside
    from clientapp.evaluation.own_report import write_own_report

    def work(_: bytes, rounds: list[dict[str, float]]) -> Assessment:
        assert site.state is not None
        assess = _finish if masked.request.trained is None else assess_outside
        found = assess(masked.request, site, table)
        write_own_report(
            site.state / "reports" / site.run, site.name, masked.request, found, rounds
        )
        return found

    return site.masker.answer(masked, table.fingerprint, work)


def _identify(request: Identify, site: Site) -> Identity:
    identity = site.masker.identity()
    if request.roster:
        site.masker.vault.keep_offer(request.roster)
    return identity


def _close(request: Close, site: Site) -> Closed:
    site.masker.forget(request.handshake)
    return Closed()


HANDLERS: dict[type[Request[Any]], Callable[[Any, Site, SiteTable], object]] = {
    Describe: lambda request, _, table: table.profile(request.table),
    Train: _train,
    Finish: _finish,
    Validate: _validate,
    Announce: lambda request, site, table: site.masker.announce(request, table.fingerprint),
    MaskedTrain: _masked_train,
    MaskedFinish: _masked_finish,
}
_WITHOUT_TABLE: dict[type[Request[Any]], Callable[[Any, Site], object]] = {
    Hello: lambda _, site: Greeting(site.name),
    Identify: _identify,
    Close: _close,
}
"""These are answered even if the table is unreadable."""
