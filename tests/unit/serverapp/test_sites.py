"""The coordinator's patience, against a grid whose replies the test releases by hand."""

from types import SimpleNamespace

import pytest
from flwr.app import Message
from flwr.supercore.task_identity import TaskIdentity  # noqa: TID251

from fedtab.errors import FedtabError
from fedtab.protocol.messages import Greeting, Hello, Receipt
from fedtab.protocol.transport import pack
from serverapp.sites import flower as module
from serverapp.sites.flower import FlowerSites
from serverapp.sites.quorum import drops_out, roll_call


class Grid:
    def __init__(self, *names):
        self.nodes = [SimpleNamespace(node_id=10 + i, name=name) for i, name in enumerate(names)]
        self.silent, self.sent = set(), {}

    def get_nodes(self):
        return self.nodes

    def push_messages(self, messages):
        for message in messages:
            vars(message.metadata)["_message_id"] = str(len(self.sent))
            self.sent[message.metadata.message_id] = message

    def pull_messages(self, ids):
        for sent in (self.sent[i] for i in reversed(ids)):
            if sent.metadata.dst_node_id not in self.silent:
                answer = Greeting(f"round {sent.metadata.group_id}")
                yield Message(pack(answer, Receipt(0, 0, "")), reply_to=sent)


@pytest.fixture(autouse=True)
def in_a_run(monkeypatch):
    monkeypatch.setattr(module, "_GRACE", 0)
    TaskIdentity.run_id = TaskIdentity.task_id = TaskIdentity.node_id = 1


def test_a_late_reply_is_never_counted_and_a_stuck_site_is_not_waited_for_again():
    grid = Grid("a", "b")
    federation, requests = FlowerSites(grid, 0.05), dict.fromkeys("ab", Hello())
    grid.silent = {11}
    assert "no answer within round-timeout" in federation.ask(requests, 1)["b"].reason
    assert "still hasn't answered" in federation.ask(requests, 2)["b"].reason
    assert len(grid.sent) == 3
    grid.silent = set()
    answers = federation.ask(requests, 3)
    assert {site: a.value.name for site, a in answers.items()} == {"a": "round 3", "b": "round 3"}


def test_the_roll_call_takes_only_those_expected():
    federation = FlowerSites(Grid("a", "b", "stranger"), 1)
    assert roll_call(federation, print, ("a", "b"), None, 0) == ["a", "b"]
    assert roll_call(federation, print, ("a", "b", "c"), 2, 0) == ["a", "b"]
    with pytest.raises(FedtabError, match='"c" didn\'t come online'):
        roll_call(federation, print, ("a", "b", "c"), None, 0)


def test_two_nodes_of_one_name_are_refused():
    with pytest.raises(FedtabError, match='two nodes are named "a"'):
        FlowerSites(Grid("a", "a"), 1).available()


def test_dropout_has_the_rate_that_was_asked_for():
    dropped = [drops_out(0.3, 1, site, number) for site in "abcd" for number in range(1000)]
    assert sum(dropped) / len(dropped) == pytest.approx(0.3, abs=0.03)
    assert not any(drops_out(0.0, 1, "a", number) for number in range(1000))
