"""The SuperNode's client, against Flower's handlers behind our route."""

import asyncio
import os

import httpx
import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.app.message import remove_content_from_message
from flwr.common import serde
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID, SubStatus
from flwr.proto import fleet_pb2 as routes
from flwr.proto import message_pb2 as objects
from flwr.proto.recorddict_pb2 import BytesList
from flwr.server.superlink.linkstate import InMemoryLinkState
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.error import FlowerError
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.federation import NoOpFederationManager

from deploy.flower import exchange, polls
from deploy.flower.fleet_fast_path import _FLEET


class Link:
    def __init__(self):
        self.state = state = InMemoryLinkState(NoOpFederationManager(), InMemoryObjectStore())
        self.node = {"node_id": state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, b"key", 30)}
        state.activate_node(self.node["node_id"], 30)
        owner = NOOP_FEDERATION_ID, None, NOOP_FLWR_AID
        self.run = state.create_run("a/b", "1", "hash", {}, *owner, TaskType.SERVER_APP)
        TaskIdentity.run_id, TaskIdentity.task_id, TaskIdentity.node_id = (
            self.run,
            1,
            SUPERLINK_NODE_ID,
        )
        (self.task,) = (task.task_id for task in state.get_tasks())
        assert state.claim_task(self.task) and state.activate_task(self.task)
        self.exchanges, self.loop = exchange.Exchanges(state, polls.Polls(state)), asyncio.Runner()
        self.asked, self.answers_to_lose = [], 0
        self.client = exchange.ExchangingClient("https://link")
        self.client._client = httpx.Client(transport=httpx.MockTransport(self._serve))
        self.client.store = InMemoryObjectStore()

    def _serve(self, request):
        path = request.url.path
        self.asked.append(path.rpartition("/")[2])
        try:
            if path == exchange.PATH:
                answer = self.loop.run(self.exchanges.answer(self.node["node_id"], request.content))
            else:
                asked = PROTOBUF_REQUEST_TYPES["POST", path].FromString(request.content)
                answer = _FLEET[path](asked, self.state)
        except FlowerError:
            return httpx.Response(403)
        if self.answers_to_lose:
            self.answers_to_lose -= 1
            raise httpx.ReadError("lost")
        return httpx.Response(200, content=answer.SerializeToString())

    def _stored(self, message, store):
        vars(message.metadata).update(_message_id=message.object_id)
        store.preregister(self.run, get_object_tree(message))
        for object_id, part in get_all_nested_objects(message).items():
            store.put(object_id, part.deflate())
        return message

    def offer(self, size=10):
        message = Message(content_of(size), self.node["node_id"], "train")
        assert self.state.store_message_ins(self._stored(message, self.state.object_store))
        return message

    def receive(self, message):
        """As Flower's loop does it."""
        polled = self.client.PullMessages(routes.PullMessagesRequest(node=self.node))
        assert polled.messages_list[0].metadata.message_id == message.metadata.message_id
        where = {"node": self.node, "run_id": self.run}
        for object_id, part in get_all_nested_objects(message).items():
            pulled = self.client.PullObject(objects.PullObjectRequest(**where, object_id=object_id))
            assert pulled.object_content == part.deflate()
        self.client.ConfirmMessageReceived(
            objects.ConfirmMessageReceivedRequest(**where, message_object_id=message.object_id)
        )
        assert message.object_id not in self.state.object_store

    def reply_to(self, message, size=10):
        reply = self._stored(Message(content_of(size), reply_to=message), self.client.store)
        envelope = serde.message_to_proto(remove_content_from_message(reply))
        return routes.PushMessagesRequest(
            node=self.node, messages_list=[envelope], message_object_trees=[get_object_tree(reply)]
        )

    def has_reply_to(self, message):
        return polls.Polls(self.state)._is_answered(message.metadata.message_id)


def content_of(size):
    return RecordDict({"fedtab": ConfigRecord({"part": os.urandom(size)})})


@pytest.fixture
def link(monkeypatch):
    monkeypatch.setattr(polls, "_NODE_SECONDS", 0.01)
    with (link := Link()).loop:
        yield link


@pytest.mark.parametrize("lost", [0, 2])
def test_a_round_is_one_request_and_a_lost_answer_loses_no_message(link, lost):
    link.receive(first := link.offer())
    second, reply, link.answers_to_lose = link.offer(), link.reply_to(first), lost
    for _ in range(lost):
        with pytest.raises(httpx.ReadError):
            link.client.PushMessages(reply)
    assert not link.client.PushMessages(reply).objects_to_push
    link.receive(second)
    assert link.has_reply_to(first) and link.asked == ["exchange"] * (2 + lost)


def test_what_is_large_goes_flowers_way(link):
    link.receive(message := link.offer(exchange.MOST_BYTES))
    assert link.client.PushMessages(link.reply_to(message, exchange.MOST_BYTES)).objects_to_push
    rest = ["confirm-message-received", "push-messages"]
    assert link.asked == ["exchange", *["pull-object"] * 3, *rest]


def test_a_reply_to_a_stopped_run_gets_flowers_own_refusal(link):
    link.receive(message := link.offer())
    link.state.finish_task(link.task, SubStatus.STOPPED, "")
    with pytest.raises(httpx.HTTPStatusError):
        link.client.PushMessages(link.reply_to(message))
    assert link.asked[-1] == "push-messages" and not link.has_reply_to(message)


def test_a_node_can_neither_poll_nor_reply_as_another(link):
    link.receive(message := link.offer())
    poll = routes.PullMessagesRequest(node=link.node).SerializeToString()
    with pytest.raises(PermissionError):
        link.loop.run(link.exchanges.answer(7, BytesList(vals=[poll, b"a"]).SerializeToString()))
    reply = link.reply_to(message)
    ids = exchange._object_ids(reply.message_object_trees[0])
    own_poll = routes.PullMessagesRequest(node={"node_id": 7}).SerializeToString()
    parts = [own_poll, b"b", reply.SerializeToString(), *map(link.client.store.get, ids)]
    link.loop.run(link.exchanges.answer(7, BytesList(vals=parts).SerializeToString()))
    assert not link.has_reply_to(message)
    link.client.PushMessages(reply)
    assert link.has_reply_to(message)


def test_the_held_poll_of_an_ended_supernode_leaves_the_message_to_the_next(link):
    async def both():
        poll = routes.PullMessagesRequest(node=link.node).SerializeToString()
        bodies = (BytesList(vals=[poll, name]).SerializeToString() for name in (b"old", b"new"))
        held = [asyncio.create_task(link.exchanges.answer(link.node["node_id"], b)) for b in bodies]
        await asyncio.sleep(0)
        link.offer()
        return [bool(answer.vals[1]) for answer in await asyncio.gather(*held)]

    assert link.loop.run(both()) == [False, True]
