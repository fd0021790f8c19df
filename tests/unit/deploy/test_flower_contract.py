"""The private parts of Flower that deploy/flower relies on.

If one of these fails after the pin is raised, Flower has moved it: mend the module that is named.
"""

import inspect
import pkgutil
from importlib import import_module
from importlib.metadata import requires, version

import pytest

import deploy.flower
from deploy.config.bundle import installed_app
from deploy.flower.control import build_fab
from deploy.flower.fleet import HEARTBEAT_SECONDS
from deploy.flower.superlink import accept_repeated_pushes
from fedtab.protocol.bundle import read_folder
from fedtab.protocol.messages import ErrorCode
from fedtab.protocol.transport import TTL_MARGIN

# What we replace or reach into, as: our module, Flower's code, the names that code must use.
RELIED_ON = [
    (
        "supernode",
        "supernode.start_client_internal:start_client_internal",
        "_pull_and_store_message",
    ),
    ("supernode", "supernode.start_client_internal:_pull_and_store_message", "get_run create_task"),
    ("supernode", "supernode.start_client_internal:_insert_message", "store_message"),
    ("supernode", "supernode.fleet_http_connection", "HEARTBEAT_DEFAULT_INTERVAL"),
    (
        "exchange",
        "supernode.fleet_http_connection",
        "FleetHttpClient.from_server_address client.PullMessages client.PushMessages "
        "client.PullObject client.ConfirmMessageReceived",
    ),
    ("supernode", "supercore.heartbeat:HeartbeatSender", "HEARTBEAT_DEFAULT_INTERVAL"),
    ("supernode", "supercore.retry.http_retry:make_simple_http_retry_invoker", "MAX_RETRY_DELAY"),
    ("supernode", "supercore.corestate.in_memory_corestate", "self.task_store"),
    ("superlink", "superlink.cli.flower_superlink:_run_superlink_http_api", "import create_app"),
    (
        "superlink",
        "superlink.servicer.control.control_handlers:_stream_logs",
        "LOG_STREAM_INTERVAL",
    ),
    ("superlink", "supercore.corestate.in_memory_corestate", "OBJECT_PUSH_SESSION_TTL_SECONDS"),
    ("superlink", "superlink.servicer.runtime.runtime_handlers", "state.store_object("),
    ("superlink", "superlink.servicer.fleet.fleet_handlers", "state.store_object("),
    ("supernode", "supercore.protobuf.client:ProtobufClient.__init__", "timeout=timeout"),
    (
        "admission",
        "superlink.routers.fleet.node_auth:authenticate_node",
        "state.protobuf_request now() ActivateNodeRequest get_node_id_by_public_key",
    ),
    ("serverapp", "superlink.runtime.run_serverapp:run_serverapp", "get_project_dir(fab_id,"),
    ("unused", "supercore.object_store.object_store_factory", ".sql_object_store SqlObjectStore"),
    ("unused", "server.superlink.linkstate.linkstate_factory", ".sql_linkstate SqlLinkState"),
    ("routing", "supercore.protobuf.client:ProtobufClient.__init__", "httpx.Client("),
    ("supernode", "supercore.retry.http_retry", "*_RETRYABLE_TRANSPORT_ERRORS"),
    (
        "polls",
        "server.superlink.linkstate.in_memory_linkstate",
        "self.message_ins_store self.message_ins_id_to_message_res_id self.nodes",
    ),
    ("polls", "supercore.object_store.in_memory_object_store", "self.store child_object_ids"),
    ("serverapp", "superlink.runtime.run_serverapp", "start_log_uploader( flush_logs("),
    ("serverapp", "simulation.app", "start_log_uploader( flush_logs( run_simulation_process"),
    ("serverapp", "supercore.logger:_log_uploader", "LOG_UPLOAD_INTERVAL"),
]


def test_the_installed_flower_is_the_pinned_one():
    assert f"flwr=={version('flwr')}" in requires("fedtab")


@pytest.mark.parametrize("module", [m.name for m in pkgutil.iter_modules(deploy.flower.__path__)])
def test_the_names_that_we_import_exist(module):
    assert import_module(f"deploy.flower.{module}")


@pytest.mark.parametrize(("ours", "theirs", "names"), RELIED_ON)
def test_the_names_that_we_replace_are_still_in_use(ours, theirs, names):
    source = inspect.getsource(pkgutil.resolve_name(f"flwr.{theirs}"))
    for name in names.split():
        assert name in source, f"flwr.{theirs} has no {name}: mend deploy/flower/{ours}.py"


def test_rays_api_server_can_still_be_kept_from_starting():
    node = import_module("ray._private.node").Node
    assert "self.start_api_server(" in inspect.getsource(node.start_head_processes)


def test_the_superlink_has_no_middleware_that_the_short_way_does_not_know():
    from flwr.superlink.main import _get_middleware

    known = (
        "ControlSensitiveResponse BaseHTTP ControlAuthentication ControlLicense "
        "ProtobufTranslation ControlEventLog NodeAuth FleetEventLog"
    )
    names = [entry.cls.__name__.removesuffix("Middleware") for entry in _get_middleware()]
    assert names == known.split(), (
        "compare deploy/flower/fleet_fast_path.py with the new middleware"
    )


def test_an_object_may_be_pushed_again_when_the_answer_was_lost():
    from flwr.app import ConfigRecord
    from flwr.server.superlink.linkstate import InMemoryLinkState
    from flwr.supercore.inflatable.inflatable_object import get_object_tree
    from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
    from flwr.superlink.federation import NoOpFederationManager

    state = InMemoryLinkState(NoOpFederationManager(), InMemoryObjectStore())
    accept_repeated_pushes(state)
    record, session = ConfigRecord({"a": 1}), state.start_session(1)
    sent = record.object_id, record.deflate()
    assert not state.store_object(1, session, *sent)
    state.preregister_object_tree(get_object_tree(record), session)
    assert state.store_object(1, session, *sent)
    state.object_store.delete(record.object_id)  # Its receiver has it by now.
    assert state.store_object(1, session, *sent)
    assert record.object_id not in state.object_store
    assert not state.store_object(1, state.start_session(1), *sent)
    assert not InMemoryLinkState.store_object(state, 1, session, *sent), "Flower has mended it"


def test_flower_installs_the_bundle_that_we_build(tmp_path):
    from flwr.cli.install import install_from_fab

    installed = install_from_fab(build_fab(installed_app()), tmp_path, skip_prompt=True)
    assert read_folder(installed) == installed_app()


def test_our_constants_fit_flowers():
    from flwr.common import constant

    assert HEARTBEAT_SECONDS == constant.HEARTBEAT_MIN_INTERVAL
    assert TTL_MARGIN > constant.TIMESTAMP_TOLERANCE + constant.SYSTEM_TIME_TOLERANCE
    assert {code.name: code.value for code in ErrorCode if code < 100} == {
        "RAISED": constant.ErrorCode.CLIENT_APP_RAISED_EXCEPTION,
        "MESSAGE_LOST": constant.ErrorCode.MESSAGE_UNAVAILABLE,
        "REPLY_LOST": constant.ErrorCode.REPLY_MESSAGE_UNAVAILABLE,
        "OFFLINE": constant.ErrorCode.NODE_UNAVAILABLE,
        "WORKER_DIED": constant.ErrorCode.CLIENT_APP_CRASHED,
    }
