"""Asks sites through Flower, and turns every way of getting no answer into a named reason."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedtab.errors import FedtabError, quote_some
from fedtab.protocol.messages import ErrorCode, Hello, Origin, Receipt, Request
from fedtab.protocol.transport import TTL_MARGIN, pack, payload_bytes, unpack
from serverapp.sites import OFFLINE, Answer, Miss

T = TypeVar("T")
_GRACE = 3.0  # A site cuts its worker off at the timeout, and its reason should still arrive.
_POLL = 0.01
_LOST = "the message was lost on the way, or its SuperNode restarted"
_FLOWER_REASONS: dict[int, str] = {
    ErrorCode.OFFLINE: "it went offline: its SuperNode ended, or the network is down",
    ErrorCode.MESSAGE_LOST: _LOST,
    ErrorCode.REPLY_LOST: _LOST,
}


@dataclass
class FlowerSites:
    grid: Grid
    timeout: float
    origin: Origin = field(default_factory=Origin)
    _names: dict[int, str] = field(default_factory=dict)
    _online: dict[str, int] = field(default_factory=dict)
    _overdue: dict[str, str] = field(default_factory=dict)
    """Sites by the id of a message that they didn't answer in time, and still haven't."""

    def available(self) -> list[str]:
        """The sites that are online, and not still busy with a message that we gave up on."""
        nodes = list(self.grid.get_nodes())
        self._names |= {node.node_id: node.name for node in nodes if node.name}
        if strangers := [node.node_id for node in nodes if node.node_id not in self._names]:
            self._greet(strangers)
        self._online = {}
        for node in nodes:
            if (name := self._names[node.node_id]) in self._online:
                raise FedtabError(f"two nodes are named {quote_some([name])}. Rename one of them.")
            self._online[name] = node.node_id
        if self._overdue:
            for late in self.grid.pull_messages(list(self._overdue)):
                self._overdue.pop(late.metadata.reply_to_message_id, None)
        return sorted(self._online.keys() - self._overdue.values())

    def ask(self, requests: Mapping[str, Request[T]], group: int) -> dict[str, Answer[T] | Miss]:
        # While all goes well, the SuperLink's error replies are all the news that we need.
        if self._overdue or not requests.keys() <= self._online.keys():
            self.available()
        results: dict[str, Answer[T] | Miss] = {}
        for site in requests:
            if site not in self._online:
                results[site] = OFFLINE
            elif site in self._overdue.values():
                results[site] = Miss("it still hasn't answered an earlier message")
        asked = {self._online[site]: requests[site] for site in requests if site not in results}
        for node, result in self._exchange(asked, group).items():
            results[self._names[node]] = result
            if isinstance(result, Miss):
                self._online.pop(self._names[node], None)
        return dict(sorted(results.items()))

    def _greet(self, nodes: Iterable[int]) -> None:
        for node, result in self._exchange(dict.fromkeys(nodes, Hello()), 0).items():
            self._names[node] = result.value.name if isinstance(result, Answer) else f"node {node}"

    def _exchange(self, requests: Mapping[int, Request[T]], group: int) -> dict[int, Any]:
        """A reply counts only if it answers a message of this very exchange."""
        distinct = {id(request): request for request in requests.values()}
        contents = {key: pack(request, self.origin) for key, request in distinct.items()}
        ttl = self.timeout + TTL_MARGIN
        messages = [
            Message(contents[id(r)], node, r.message_type, ttl=ttl, group_id=str(group))
            for node, r in requests.items()
        ]
        self.grid.push_messages(messages)
        waiting = {message.metadata.message_id: message for message in messages}
        deadline = time.monotonic() + self.timeout + _GRACE
        results: dict[int, Answer[T] | Miss] = {}
        while waiting and (polled := time.monotonic()) < deadline:
            replies = list(self.grid.pull_messages(list(waiting)))
            for reply in replies:
                if sent := waiting.pop(reply.metadata.reply_to_message_id, None):
                    node = sent.metadata.dst_node_id
                    results[node] = _read(reply, requests[node].answer, sent.content)
            if not replies:
                time.sleep(max(0.0, polled + _POLL - time.monotonic()))
        for message_id, sent in waiting.items():
            node = sent.metadata.dst_node_id
            results[node] = Miss(f"it gave no answer within round-timeout = {self.timeout:g} s")
            self._overdue[message_id] = self._names.get(node, "")
        return results


def _read(reply: Message, kind: type[T], sent: RecordDict) -> Answer[T] | Miss:
    if reply.has_error():
        code, reason = reply.error.code, reply.error.reason or "it gave no reason"
        return Miss(_FLOWER_REASONS.get(code, reason[:2000]), final=code == ErrorCode.REFUSED)
    try:
        value, receipt = unpack(kind, reply.content), unpack(Receipt, reply.content, 1)
    except FedtabError as error:
        return Miss(f"its reply is malformed: {error}", final=True)
    return Answer(value, receipt, payload_bytes(reply.content), payload_bytes(sent))
