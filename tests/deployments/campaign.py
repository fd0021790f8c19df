"""Seeded faults against a lab of test hosts, with the promises that must hold after each."""

import itertools
import random
import time
from collections import defaultdict
from contextlib import contextmanager, suppress

import psutil

from clientapp.release.ledger import read_ledger
from fedtab.privacy.declared import declared_schema
from fedtab.training.private import Budget
from serverapp.storage.checkpoint import Checkpoints
from tests.deployments.labs import LAB, RunningLab
from tests.e2e.harness import history_of, last_weights, summary_of, wait_for
from tests.privacy import STUDY
from tests.tables import save

NAMES = ["basel", "lyon", "turin", "porto"]
DISK = "96m"
_PATIENCE = "compare-local=false round-timeout=15 wait-timeout=40"
_MLP = 'model="mlp" hidden-layers="8" local-epochs=1 patience=0'
RUNS = {
    "plain": f"{_MLP} quorum=4",
    "masked": f"{_MLP} secure-aggregation=true",
    "private": 'epsilon=8 secure-aggregation=true study="study.toml"',
    "trees": 'model="trees" patience=0 quorum=4',
}
REPEATABLE = ("plain", "trees")
AT_A_SITE = ["supervisor", "flower-supernode", "fedtab-template", "fedtab-worker"]
AT_THE_COORDINATOR = [
    *("supervisor", "flower-superlink", "fedtab-superexec", "fedtab-template"),
    *("fedtab-gateway", "nginx:", "flwr-serverapp", "command"),
]
FAULTS = [
    (where, what, victim)
    for where, victims in (("site", AT_A_SITE), ("coordinator", AT_THE_COORDINATOR))
    for what, victim in [
        *itertools.product(("kill", "pause"), victims),
        *((what, "host") for what in ("cut", "reset", "fill", "unplug")),
    ]
]
# Mostly a hiccup, but also beyond round-timeout, and beyond a missed heartbeat.
SECONDS = [0.5] * 6 + [2] * 12 + [19, 24]


class Campaign:
    def __init__(self, network, seed, rounds, seconds=SECONDS):
        self.lab, self.dice = RunningLab(network, NAMES), random.Random(seed)
        self.hosts = [self.lab.host, *(site.host for site in self.lab.sites)]
        self.rounds, self.seconds = rounds, seconds
        self.done, self.runs, self.resumes = [], 0, 0
        self._calm = {}
        save(STUDY, self.lab.host.folder / "study.toml")

    def carry_out(self, count):
        """Each of FAULTS comes once before any comes again. Runs take turns until all are done."""
        decks = (self.dice.sample(FAULTS, len(FAULTS)) for _ in itertools.count())
        waiting = list(itertools.islice(itertools.chain.from_iterable(decks), count))
        for kind in itertools.cycle(RUNS):
            if not waiting:
                break
            self._run(kind, waiting, most=max(1, min(12, count // len(RUNS))))
        for site in self.lab.sites:
            site.host.run("fedtab", "site", "stop", site.name)
        self.lab.command("down")
        wait_for(lambda: not any(host.inhabitants() for host in self.hosts), 10)

    def _run(self, kind, waiting, most):
        self.runs += 1
        self.config = f"{RUNS[kind]} {_PATIENCE} num-server-rounds={self.rounds}"
        self.out, self.command = self.lab.host.folder / f"run-{self.runs}", None
        sites = self.lab.sites
        before = [(len(site.audit()) if self.runs > 1 else 0, _charged(site)) for site in sites]
        self._keep_going()
        if self.dice.random() < 0.7:  # Otherwise the first fault hits the run's start.
            self._advance()
        for _ in range(most):
            time.sleep(self.dice.random() / 2)
            if not waiting or self.command.poll() == 0:
                break
            reached = len(history_of(self.out))
            if self._strike(*waiting[0]):
                self.done.append((kind, *waiting.pop(0)))
                print(len(self.done), *self.done[-1], f"after round {reached}", flush=True)
            self._await_whole_lab()
            assert len(history_of(self.out)) >= reached, "rounds were lost"
            self._advance()
        wait_for(self._keep_going, 300)
        self._check_results(kind)
        for site, (entries, charged) in zip(sites, before, strict=True):
            _check_masks(site.audit())
            if kind == "private":
                _check_ledger(self.out, site.audit()[entries:], _charged(site) - charged)

    def _keep_going(self):
        """Start or resume the run, as its user would. True once it has finished."""
        if self.command and self.command.poll() in (0, None):
            return self.command.returncode == 0
        where = ["--out", self.out, "-c", self.config]
        if self.command:
            said = self.command.communicate()[1]
            assert "Traceback" not in said, said
            print("   ", *[x for x in said.splitlines() if x.startswith("error")][:1], flush=True)
            self.resumes += 1
        if Checkpoints(self.out).exist():
            where = ["--resume", self.out]
        self.command = self.lab.host.start("fedtab", "run", "--on", LAB, *where)
        return False

    def _advance(self):
        reached = len(history_of(self.out))
        wait_for(lambda: self._keep_going() or len(history_of(self.out)) > reached, 180)

    def _strike(self, where, what, victim):
        """False if there was no such process at the moment."""
        site = self.dice.choice(self.lab.sites) if where == "site" else None
        host, seconds = site.host if site else self.lab.host, self.dice.choice(self.seconds)
        found = host.inhabitants().get(victim, [])
        if victim == "command" and self.command.poll() is None:
            found = [psutil.Process(self.command.pid)]
        if victim != "host" and not found:
            return False
        if what == "unplug":
            host.lose_power()
        elif what == "kill":
            with suppress(psutil.NoSuchProcess):
                self.dice.choice(found).kill()
        else:
            with _trouble(host, what, found):
                time.sleep(seconds)
        if what == "unplug" or (what, victim) == ("kill", "supervisor"):
            self._start_again(site)
        return True

    def _start_again(self, site):
        """Nothing restarts a supervisor here, so `status` must show that it is gone."""
        if site:
            wait_for(lambda: site.name not in self.lab.online(), 40)
            wait_for(lambda: not site.host.inhabitants(), 10)
            site.host.finish(site.begin_to_start())
        else:
            wait_for(lambda: not self.lab.status()["up"], 20)
            self.lab.command("up")

    def _await_whole_lab(self):
        """All are online by `status`, and each host has just the processes that it should."""

        def is_whole(host, names):
            found = {name: len(all_) for name, all_ in host.inhabitants().items()}
            optional = {"fedtab-worker": 1, "flwr-serverapp": 2, "nginx:": 2}
            extra = [n for n in found if n not in names and "python" not in n and n != "ip"]
            right = all(
                found.get(n, 0) <= optional[n] if n in optional else found.get(n) == 1
                for n in names
                if n != "command"
            )
            return right and not extra

        kinds = [AT_THE_COORDINATOR, *[AT_A_SITE] * len(NAMES)]
        self.lab.wait_for_all()
        wait_for(lambda: all(map(is_whole, self.hosts, kinds)), 60)

    def _check_results(self, kind):
        summary = summary_of(self.out)
        assert summary["status"] == "completed" and (self.out / "model.keras").exists()
        numbers = [int(line["round"]) for line in history_of(self.out)]
        assert numbers == list(range(1, summary["rounds"] + 1))
        assert kind == "private" or len(numbers) == self.rounds  # There, retries cost rounds.
        if kind in REPEATABLE:
            if kind not in self._calm:
                self._calm[kind] = calm = self.lab.host.folder / f"calm-{kind}"
                self.lab.host.run("fedtab", "run", "--on", LAB, "--out", calm, "-c", self.config)
            assert last_weights(self.out) == last_weights(self._calm[kind])


@contextmanager
def _trouble(host, what, processes):
    if what == "pause":
        _to_all(processes, psutil.Process.suspend)
        yield
        _to_all(processes, psutil.Process.resume)
    elif what == "fill":
        with suppress(OSError), (filler := host.folder / "filler").open("wb", 0) as file:
            while True:
                file.write(bytes(2**20))
        yield
        filler.unlink()
    else:
        reset = "meta l4proto tcp reject with tcp reset"
        with host.losing(100, reset if what == "reset" else "drop"):
            yield


def _to_all(processes, act):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            act(process)


def _charged(site):
    return sum(charge.spending.training for charge in read_ledger(site.kit / "state").charges)


def _check_masks(entries):
    """Under one key, an exchange's number stands for one reply."""
    key, replies = None, {}
    for entry in entries:
        structure = (sent := entry.get("sent", {})).get("structure.json")
        if sent and entry["asked"].endswith("handshake"):
            key = structure["key"]
        if words := sent.get("words"):
            assert replies.setdefault((key, structure["exchange"]["number"]), words) == words


def _check_ledger(run, entries, charged):
    """The site paid at least the coordinator's price for each distinct reply that it logged."""
    record, replies = Checkpoints(run).load(), defaultdict(set)
    for entry in entries:
        if (sent := entry.get("sent", {})).get("words"):
            is_test = sent["structure.json"]["exchange"]["scores"]
            replies[entry["asked"], is_test].add(sent["words"]["sha256"])
    privacy, table = record.privacy, record.config.table_under(record.study)
    budget = Budget(record.config, declared_schema(table), privacy.count.value, privacy.dilution)
    owed = sum([budget.count, budget.profile][: len(replies["query.private_profile", False])])
    owed += len(replies["train.private", False]) * (budget.training // record.job.plan.rounds)
    owed += len(replies["evaluate.private", False]) * budget.calibration
    assert 0 < 0.999 * owed <= charged
