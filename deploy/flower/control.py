"""A SuperLink's Control routes: submitting, following and stopping runs, and listing sites."""

import hashlib
import io
import ssl
import threading
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from queue import Empty, Queue

import httpx
from flwr.common import serde
from flwr.proto import control_pb2 as routes
from flwr.proto.fab_pb2 import Fab
from flwr.proto.federation_config_pb2 import SimulationConfig
from flwr.supercore.control import ControlHttpClient

from deploy.config.address import Address
from deploy.config.proxy import proxy_for
from deploy.flower.connections import Connection
from deploy.flower.routing import connect_through
from fedtab.base.settings import Value
from fedtab.errors import FedtabError, UsageError, failing_to, quote

_SILENT_SECONDS = 5
_Piece = routes.StreamLogsResponse | Exception | None


class Unreachable(FedtabError):
    """The SuperLink gave no answer."""

    @property
    def is_down(self) -> bool:
        """Nothing listens at its port. Otherwise it may only be slow, or the network cut."""
        cause: BaseException | None = self
        while cause and not isinstance(cause, ConnectionRefusedError):
            cause = cause.__cause__ or cause.__context__
        return cause is not None


@dataclass(frozen=True)
class Outcome:
    pending: bool
    finished: bool
    completed: bool
    details: str


def build_fab(files: Mapping[str, bytes]) -> bytes:
    """What `flwr build` makes. Importing Flower's builder would take longer than ten rounds."""
    buffer = io.BytesIO()
    listing = [
        f"{p},{hashlib.sha256(c).hexdigest()},{8 * len(c)}" for p, c in sorted(files.items())
    ]
    with zipfile.ZipFile(buffer, "w") as fab:
        for path, content in sorted(
            {**files, ".info/CONTENT": "\n".join(listing).encode()}.items()
        ):
            fab.writestr(zipfile.ZipInfo(path), content)
    return buffer.getvalue()


class Control:
    def __init__(self, connection: Connection, timeout: float = 20) -> None:
        self._connection = connection
        with failing_to(f"read {connection.ca_certificate}"):
            context = ssl.create_default_context(cafile=connection.ca_certificate)
        url = f"{'http' if connection.insecure else 'https'}://{connection.address}"
        try:
            parts = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise UsageError(
                f"the address of {quote(connection.name)} is not HOST:PORT. Mend the Flower config."
            ) from error
        connect_through(proxy_for(Address(parts.host, parts.port or 0), parts.scheme))
        self._client = ControlHttpClient(url, verify=context, timeout=timeout)

    def sites(self) -> dict[str, bool]:
        """Whether each registered site is online."""
        with self._explained():
            nodes = self._client.ListNodes(routes.ListNodesRequest()).nodes_info
        return {
            node.name or str(node.node_id): node.status == "online"
            for node in nodes
            if node.status != "unregistered"
        }

    def submit(
        self, fab: bytes, overrides: Mapping[str, Value], simulated: tuple[int, int] | None = None
    ) -> int:
        """Start a run. `simulated` is the number of sites, and of those that work at one time."""
        request = routes.StartRunRequest(
            fab=Fab(hash_str=hashlib.sha256(fab).hexdigest(), content=fab),
            override_config=serde.user_config_to_proto(dict(overrides)),
        )
        if simulated:
            request.override_federation_config.CopyFrom(
                SimulationConfig(
                    num_supernodes=simulated[0],
                    init_args_num_cpus=simulated[1],
                    client_resources_num_cpus=1,
                    init_args_log_to_driver=False,
                )
            )
        with self._explained():
            return self._client.StartRun(request).run_id

    def lines(self, run_id: int, outcome: Callable[[], Outcome]) -> Iterator[str]:
        """The run's whole log. When it is silent or breaks off, `outcome` may raise to end it."""
        rest, after = "", 0.0
        pieces = self._stream(run_id, after)
        while True:
            try:
                piece = pieces.get(timeout=_SILENT_SECONDS)
            except Empty:
                if outcome().finished:  # A connection that a firewall has forgotten never ends.
                    pieces = self._stream(run_id, after)
                continue
            if piece is None:
                return
            if isinstance(piece, Exception):
                outcome()
                if not isinstance(piece, httpx.TransportError):
                    with self._explained():
                        raise piece
                time.sleep(0.2)
                pieces = self._stream(run_id, after)
                continue
            *whole, rest = (rest + piece.log_output).split("\n")
            after = piece.latest_timestamp
            yield from whole

    def outcome(self, run_id: int) -> Outcome | None:
        """None if the SuperLink doesn't know the run, as after a restart."""
        with self._explained():
            try:
                runs = self._client.ListRuns(routes.ListRunsRequest(run_id=run_id)).run_dict
            except httpx.HTTPStatusError as error:
                if error.response.status_code == httpx.codes.NOT_FOUND:
                    return None
                raise
        status = runs[run_id].status
        return Outcome(
            pending=status.status == "pending",
            finished=status.status == "finished",
            completed=status.sub_status == "completed",
            details="the run was stopped" if status.sub_status == "stopped" else status.details,
        )

    def stop(self, run_id: int) -> None:
        """A refusal means that the run has ended already."""
        with self._explained(), suppress(httpx.HTTPStatusError):
            self._client.StopRun(routes.StopRunRequest(run_id=run_id))

    def _stream(self, run_id: int, after: float) -> "Queue[_Piece]":
        """The stream has no timeout, and a long round is silent, so a thread reads it."""
        pieces: Queue[_Piece] = Queue()
        request = routes.StreamLogsRequest(run_id=run_id, after_timestamp=after)

        def read() -> None:
            try:
                for piece in self._client.StreamLogs(request):
                    pieces.put(piece)
            except Exception as error:
                pieces.put(error)
            pieces.put(None)

        threading.Thread(target=read, daemon=True).start()
        return pieces

    @contextmanager
    def _explained(self) -> Iterator[None]:
        link = f"the SuperLink of {quote(self._connection.name)} at {self._connection.address}"
        try:
            yield
        except httpx.HTTPStatusError as error:
            raise FedtabError(f"{link} refused: {error.response.text[:300]}") from error
        except httpx.HTTPError as error:
            raise Unreachable(f"{link} doesn't answer ({error}). Is it up?") from error
