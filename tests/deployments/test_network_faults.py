"""Runs on a network that is cut, or slow and lossy."""

import time
from contextlib import ExitStack

import pytest

from serverapp.storage.checkpoint import Checkpoints
from tests.deployments.labs import GATEWAY
from tests.e2e.harness import history_of, summary_of, wait_for


def trained(site, run_id):
    """What the site says that it sent for each round, by its own audit log."""
    replies = {}
    for entry in site.audit(run_id):
        if entry["asked"] == "train" and "weights" in entry.get("sent", {}):
            replies[int(entry["round"])] = entry["sent"]["structure.json"]
    return replies


def assert_each_round_used_its_own_replies(lab, run):
    """A round's loss is a mean over the replies that it used, and no two replies have one loss."""
    record = Checkpoints(run).load()
    sent = {site.name: trained(site, record.run_id) for site in lab.sites}
    for done in record.rounds:
        replies = [sent[site][done.number] for site in done.sites]
        total = sum(reply["train_loss"] * reply["rows"] for reply in replies)
        rows = sum(reply["rows"] for reply in replies)
        assert done.train_loss == pytest.approx(total / rows, rel=1e-12), done.number
    return record


def test_a_cut_heals_and_the_late_reply_is_not_counted(lab):
    late, other, _ = lab.sites
    lab.train()  # So that nothing is compiled within the short timeout.
    process, run = lab.begin_run("num-server-rounds=80 round-timeout=6")
    wait_for(lambda: history_of(run))
    run_id = late.audit()[-1]["run"]

    # Hold the worker until it has been handed a round, so that it is the reply that gets stuck.
    (worker,) = late.host.processes("fedtab-worker")
    worker.suspend()
    time.sleep(1.5)
    with ExitStack() as second_cut:
        with late.host.losing(100):
            answered = len(trained(late, run_id))
            worker.resume()
            stuck = max(wait_for(lambda: len(now := trained(late, run_id)) > answered and now))
            wait_for(lambda: len(history_of(run)) > stuck)
            # Now a later round lacks its quorum, and the late reply would be just what it needs.
            second_cut.enter_context(other.host.losing(100))
        wait_for(lambda: max(trained(late, run_id)) > stuck, 120)
    lab.host.finish(process)

    record = assert_each_round_used_its_own_replies(lab, run)
    assert len(record.rounds) == 80
    assert late.name not in record.rounds[stuck - 1].sites
    assert late.name in record.rounds[-1].sites
    assert (late.name, stuck) in {(failure.site, failure.round) for failure in record.failures}
    lab.wait_for_all()


def test_a_run_finishes_on_a_slow_and_lossy_network(lab):
    site = lab.sites[0]
    with lab.network.delayed(lab.host, 100), lab.host.losing(5):
        timing = ["-o", "/dev/null", "-w", "%{time_connect}", "--cacert", site.kit / "ca.crt"]
        round_trip = site.host.run("curl", "-s", *timing, f"https://{GATEWAY}/version").stdout
        assert float(round_trip) >= 0.19
        run = lab.train()

    assert summary_of(run)["status"] == "completed"
    assert len(assert_each_round_used_its_own_replies(lab, run).rounds) == 2
    lab.wait_for_all()
