"""One handshake's secret, and a line for each reply that was masked with it.

They share a file, so the secret can't outlive its journal. A line is a checksum of the file up to
its end, a space, and JSON.
"""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fedtab.base import files
from fedtab.errors import FedtabError, failing_to

_FORMAT_VERSION = 1
START_AFRESH = "Resume the run, which makes new keys."


@dataclass(frozen=True)
class Entry:
    handshake: str
    number: int
    context: str
    reply: str
    cohort: str
    scored: str
    """Digests, like the three above. This is of the weights and rows behind the scores, if any."""
    figures: dict[str, float]
    """The round's number and validation metrics, for the site's own report."""


class Journal:
    """Whoever opens one holds the vault's lock."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with failing_to("read its journal of masks"):
            self._content = content = path.read_bytes()
        last = content.rfind(b"\n", 0, -1) + 1
        if content[last:] != _line(content[:last], content[last + 65 : -1]):
            raise FedtabError(f"its journal of masks is damaged. {START_AFRESH}")
        header, *entries = json.loads(b"[%s]" % b",".join(x[65:] for x in content.splitlines()))
        if header["format_version"] != _FORMAT_VERSION:
            raise FedtabError("its journal of masks was written by a newer fedtab. Upgrade fedtab.")
        self.secret = bytes.fromhex(header["secret"])
        self.bound: dict[str, str] = header["bound"]
        """Digests of what must not change while the secret is in use."""
        self.entries = [Entry(**entry) for entry in entries]

    @staticmethod
    def create(path: Path, secret: bytes, bound: dict[str, str]) -> None:
        header = {"format_version": _FORMAT_VERSION, "secret": secret.hex(), "bound": bound}
        files.write(path, _line(b"", _json(header)), 0o600)

    @property
    def next_number(self) -> int:
        return self.entries[-1].number + 1 if self.entries else 1

    def admits(self, number: int, context: str) -> bool:
        """A number that was used is answered only for the same request."""
        same = (entry.context == context for entry in self.entries if entry.number == number)
        return number >= self.next_number or any(same)

    def keep(self, entry: Entry) -> bool:
        """Whether the reply may leave: it is on the disk now, or equals the one that was."""
        if entry.number < self.next_number:
            return any((e.number, e.reply) == (entry.number, entry.reply) for e in self.entries)
        with failing_to("write its journal of masks"):
            files.append(self._path, _line(self._content, _json(asdict(entry))), sync=True)
        return True


def _json(value: dict[str, Any]) -> bytes:
    return json.dumps(value).encode()


def _line(before: bytes, text: bytes) -> bytes:
    return b"%s %s\n" % (hashlib.sha256(before + text).hexdigest().encode(), text)
