"""Sites that require masks, in one process, and a wire between them and a real run."""

from dataclasses import replace
from itertools import count

from benchmarks.in_process import masking_sites
from clientapp.handlers import respond
from fedtab.base import codec
from fedtab.data.study import Study
from fedtab.errors import FedtabError
from fedtab.privacy.handshake import member
from fedtab.protocol.masking import Masked
from fedtab.protocol.messages import Origin
from fedtab.protocol.policy import Policy
from fedtab.training.config import RunConfig
from fedtab.training.design import with_study
from serverapp.private.run import PrivateRun
from serverapp.record import Record
from serverapp.retraining import Retrain
from serverapp.run import Run
from serverapp.sites import OFFLINE, Answer, Miss
from serverapp.storage.checkpoint import Checkpoints
from tests.e2e.harness import write_sites

NAMES = ("a", "b", "c", "d")
CONFIG = RunConfig(
    model="linear",
    num_server_rounds=5,
    patience=0,
    compare_local=False,
    secure_aggregation=True,
    wait_timeout=0.01,
)


class Killed(BaseException):
    """The coordinator's end, after which only its checkpoint is left."""


class Wire:
    """`trouble(site, request)` may return a `Miss`, which takes the place of the site's reply."""

    config, study = CONFIG, Study()

    def __init__(self, folder, names=NAMES, data=None, **policy):
        self.folder, self.offline, self.trouble = folder, set(), lambda site, request: None
        self.log, self.told, self.numbers = [], [], count(1)
        sites = masking_sites(data or write_sites(folder / "data", names), folder)
        roster = tuple(member(name, site.masker.identity().key) for name, site in sites.items())
        pinned = Policy(**{"secure_aggregation": True, "roster": roster, **policy})
        self.sites = {name: replace(site, policy=pinned) for name, site in sites.items()}
        self.checkpoints = Checkpoints(folder)

    def available(self):
        return sorted(self.sites.keys() - self.offline)

    def ask(self, requests, group):
        return {name: self._ask(name, requests[name]) for name in sorted(requests)}

    def reply(self, name, request):
        return respond(self.sites[name], _sent(request))[0]

    def masked(self):
        """Every masked reply that a site gave, whether or not it arrived."""
        return [one for one in self.log if isinstance(one[2], Masked) and one[2].words is not None]

    def begin(self, earlier=None, **config):
        """With an `earlier` record, as under `init-from`."""
        config |= {"init_from": "earlier"} if earlier else {}
        config = with_study(replace(self.config, **config), self.study, ())
        number, sites = str(next(self.numbers)), tuple(self.sites)
        run = self._run(Record(number, "", config, {}, "", expected=sites, study=self.study))
        run.earlier = earlier
        run.start()
        return run

    def resume(self, **config):
        record = self.checkpoints.load()
        run = self._run(replace(record, config=replace(record.config, **config)))
        run.rejoin()
        return self.complete(run)

    def complete(self, run):
        run.train()
        run.finish(self.folder / "model.keras")
        run.record.status = "completed"
        self.checkpoints.save(run.record)
        run.close()
        return run.record

    def _run(self, record):
        config, origin = record.config, Origin(record.run_id, may_resume=True)
        self.sites = {name: replace(site, origin=origin) for name, site in self.sites.items()}
        kind = PrivateRun if config.is_private else Retrain if config.init_from else Run
        return kind(self, record, lambda e: self.told.append(str(e)), None, self.checkpoints.save)

    def _ask(self, name, request):
        if name in self.offline:
            return OFFLINE
        try:
            value, receipt = respond(self.sites[name], _sent(request))
        except FedtabError as error:
            release = replace(self.sites[name], is_private=request.is_private).release
            return Miss(release.refusal(error)[1], final=True)
        self.log.append((name, request, value := _sent(value)))
        return self.trouble(name, request) or Answer(value, receipt, 0, 0)


def _sent(value):
    return codec.decode(type(value), codec.encode(value))
