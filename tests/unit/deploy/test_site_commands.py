"""What a site's operator reads and decides: the roster, new code, and the audit log."""

import io
import json
import resource
import shutil
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import pytest
from flwr.app import Context, Message, RecordDict
from flwr.supercore.task_identity import TaskIdentity  # noqa: TID251

from clientapp.release.vault import Vault
from deploy.cli import site_commands
from deploy.config import bundle
from deploy.config.kit import Kit
from deploy.flower import dispatcher
from deploy.lab import membership
from deploy.site import approval, audit_log, kit_zip, local_checks
from fedtab.errors import FedtabError, UsageError
from fedtab.privacy.handshake import fingerprint, member
from fedtab.protocol.bundle import code_digest
from fedtab.protocol.messages import Hello, Receipt
from fedtab.protocol.transport import pack
from tests.masking import Wire

STORED = Path(__file__).parents[2] / "stored" / "format-1" / "kit"
ODD = 'St. "Mary\'s" $HOME'


@pytest.fixture
def kit(tmp_path):
    lab = membership.init(tmp_path / "lab", "fl.example.org", ["a"], [], "", None, True)
    kit = kit_zip.open_kit(lab.kit_zip("a").rename(tmp_path / "a.zip"))
    kit.state.mkdir()
    TaskIdentity.run_id = TaskIdentity.task_id = TaskIdentity.node_id = 1
    return kit


def offer(kit, *others):
    vault = Vault(kit.state)
    vault.identity()
    strangers = (member(name, f"{index:064}") for index, name in enumerate(others))
    vault.keep_offer(roster := (member("a", vault.public_identity()), *strangers))
    return fingerprint(roster)


def problem(kit):
    (finding,) = local_checks._check_masking(kit)
    return finding.problem


def test_only_a_lab_that_asks_for_masks_makes_kits_that_require_them(kit, tmp_path):
    policy = kit.policy()
    assert (policy.secure_aggregation, policy.min_batch) == (True, 16)
    assert policy.strategies == ("fedavg", "fedprox", "fedadam", "fedyogi")
    plain = membership.init(tmp_path / "plain", "fl.example.org", ["a"], [], "")
    other = kit_zip.open_kit(plain.kit_zip("a"))
    assert other.policy() == type(policy)()
    assert list(local_checks._check_masking(other)) == []


def test_a_roster_is_pinned_by_the_fingerprint_that_was_compared(kit, capsys):
    assert problem(kit) == "no roster"
    with pytest.raises(FedtabError, match="lab roster"):
        site_commands.roster(kit.folder)
    compared = offer(kit, "b", ODD)
    assert problem(kit) == "roster not pinned"
    site_commands.roster(kit.folder)
    assert compared in capsys.readouterr().out
    assert kit.policy().roster == ()

    offer(kit, "b", ODD, "invented")
    with pytest.raises(UsageError, match="another fingerprint"):
        site_commands.roster(kit.folder, compared)
    offer(kit, "b", ODD)
    site_commands.roster(kit.folder, f" {compared.upper()}\n")
    assert (fingerprint(kit.policy().roster), problem(kit)) == (compared, "")
    assert "# min-cohort:" in (kit.folder / "policy.toml").read_text()

    site_commands.roster(kit.folder, offer(kit, "b"))
    assert problem(kit) == "too few sites"
    assert "warning: a sum needs 3 sites" in capsys.readouterr().err
    (kit.state / "identity.json").unlink()
    assert problem(kit) == "identity lost"
    (kit.state / "offered-roster.json").write_text("[")
    assert problem(kit) == "unreadable roster"


def test_a_roster_with_another_identity_for_this_site_is_not_pinned(kit):
    Vault(kit.state).identity()
    Vault(kit.state).keep_offer(forged := (member("a", "1" * 64), member("b", "2" * 64)))
    with pytest.raises(UsageError, match="own identity"):
        site_commands.roster(kit.folder, fingerprint(forged))


def test_an_app_that_knows_no_masks_is_refused_even_if_approved(kit, monkeypatch):
    old = {k: v for k, v in bundle.installed_app().items() if k != bundle.MASKING_MODULE}
    monkeypatch.setattr(dispatcher, "_opened", lambda _: (old, code_digest(old)))
    kit.approve(code_digest(old))
    message, context = Message(pack(Hello()), 1, "train"), Context(1, 1, {}, RecordDict(), {})
    reply = dispatcher.Dispatcher(kit, Path("t.csv"), None).answer(
        message, context, b"", True, bool
    )
    assert "too old" in reply.error.reason


def refuse(kit, files):
    shutil.rmtree(kit.refused, ignore_errors=True)
    bundle.unpack(files, kit.refused / code_digest(files))
    return code_digest(files)


def test_the_diff_is_against_the_last_approved_code_and_approves_nothing(kit, capsys):
    def changed_lines():
        site_commands.approve(kit.folder, diff=True)
        return [line for line in capsys.readouterr().out.splitlines() if line[:1] in "+-"]

    app = bundle.installed_app()
    first = refuse(kit, app | {"mine.py": b"rate = 1\nsize = 2"})
    with pytest.raises(UsageError, match="no approved code"):
        changed_lines()
    approval.approve(kit, code_digest(app))
    assert changed_lines() == ["--- /dev/null", "+++ new/mine.py", "+rate = 1", "+size = 2"]
    assert first not in kit.policy().approved

    site_commands.approve(kit.folder)
    project = app["pyproject.toml"].replace(b"clientapp.app:app", b"mine:app")
    hiding = b"rate = 1\nsend()\r\x1b[2Ksize = 2\xff"
    refuse(kit, app | {"mine.py": hiding, "pyproject.toml": project + b"\n# never run"})
    assert [line for line in changed_lines() if line[1] not in "+-"] == [
        "-size = 2",
        "+send()\\r\\x1b[2Ksize = 2\\xff",
        '-clientapp = "clientapp.app:app"',
        '+clientapp = "mine:app"',
    ]
    with pytest.raises(UsageError, match="no copy"):
        site_commands.approve(kit.folder, "f" * 64, diff=True)


def test_the_first_release_s_audit_log_is_told_as_all_in_the_clear(tmp_path):
    found = audit_log.read(Kit(Path(shutil.copytree(STORED, tmp_path / "kit"))))
    (run,) = found["runs"]
    assert [(one["request"], one["times"]) for one in run["asked"]] == [
        *(("query.profile", 1), ("train", 3), ("evaluate", 1))
    ]
    assert not any(one["masked"] for one in run["left"])
    words = audit_log.in_words(found)
    assert "2 times  model weights trained on this site's rows" in words
    assert "2 times  means of squared gradients" in words
    assert "Left masked: nothing" in words
    assert 'Settings: label="days"' in words


def logged(kit, run, asked, reply, **run_config):
    message = SimpleNamespace(metadata=SimpleNamespace(group_id="1", message_type=asked))
    context = SimpleNamespace(run_id=run, run_config=run_config)
    dispatcher.Dispatcher(kit, Path(), None)._log(message, context, "c" * 64, reply)


def test_a_masked_run_is_told_from_its_replies(kit, tmp_path, capsys):
    wire = Wire(tmp_path / "sites", share_headline=False)
    wire.complete(wire.begin(compare_local=True))
    for site, request, value in wire.log:
        if site == "a":
            content = pack(value, Receipt(1, 1, "f"))
            logged(kit, 7, request.message_type, SimpleNamespace(content=content, has_error=bool))
    capsys.readouterr()
    site_commands.audit(kit.folder, as_json=True)
    (run,) = json.loads(capsys.readouterr().out)["runs"]
    assert (run["run"], run["coordinator"]) == ("7", "fl.example.org:9092")
    assert run["cohorts"] == [{"sites": ["a", "b", "c", "d"], "times": 7}]
    assert {one["what"]: one["times"] for one in run["left"] if one["masked"]} == {
        "a model update, with its row count and loss": 5,
        "scores on validation rows": 5,
        "scores on test rows, also by subgroup, against training alone and of any earlier model, "
        "how much each column matters, and Table 1 by outcome": 1,
    }
    clear = " ".join(one["what"] for one in run["left"] if not one["masked"])
    assert ("column names" in clear, "score" in clear, "alone" in clear) == (True, False, False)


@pytest.mark.parametrize("masked", [False, True])
def test_the_audit_says_that_trees_splits_leave_in_the_clear(kit, tmp_path, masked):
    wire = Wire(tmp_path / "sites", secure_aggregation=masked)
    wire.complete(wire.begin(model="trees", secure_aggregation=masked))
    for site, request, value in wire.log:
        if site == "a":
            reply = SimpleNamespace(content=pack(value, Receipt(1, 1, "f")), has_error=bool)
            logged(kit, 7, request.message_type, reply)
    (run,) = audit_log.read(kit)["runs"]
    left = {one["what"][:10]: (one["masked"], one["times"]) for one in run["left"]}
    assert (left["the splits"], left["sums of th"]) == ((False, 5), (masked, 4))
    assert not left.keys() & {"model weig", "a model up"}


def test_forged_text_stays_in_its_line_and_a_damaged_log_says_so(kit, capsys):
    forged = "x\nRun 9, from\x1b[2J"
    refusal = SimpleNamespace(has_error=lambda: True, error=SimpleNamespace(reason=forged))
    logged(kit, 1, forged, refusal, **{forged: forged})
    with kit.audit_log.open("ab") as log:
        log.write(b'{"format_version": 1, "ti\n\xff\n[]\n')
    logged(kit, 2, "query.other", SimpleNamespace(content=pack(Hello()), has_error=bool))
    capsys.readouterr()
    with pytest.raises(FedtabError, match=r"incomplete.*\(2, 3, 4\)"):
        site_commands.audit(kit.folder)
    words = capsys.readouterr().out
    assert [line[:5] for line in words.splitlines() if line.startswith("Run")] == ["Run 1", "Run 2"]
    assert "\x1b" not in words
    assert "a reply that this fedtab doesn't know" in words
    with pytest.raises(UsageError, match='no run "3"'):
        site_commands.audit(kit.folder, "3")


def test_a_damaged_app_is_refused_and_logged(kit):
    message, context = Message(pack(Hello()), 1, "train"), Context(1, 1, {}, RecordDict(), {})
    reply = dispatcher.Dispatcher(kit, Path(), None).answer(message, context, b"PK", True, bool)
    assert "damaged" in reply.error.reason and "damaged" in kit.audit_log.read_text()


def test_a_full_disk_leaves_no_half_line_in_the_audit_log(kit):
    reply = SimpleNamespace(content=pack(Hello()), has_error=bool)
    logged(kit, 1, "train", reply)
    before, limits = kit.audit_log.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 20, limits[1]))
    try:
        with pytest.raises(OSError), redirect_stdout(io.StringIO()):
            logged(kit, 2, "train", reply)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert kit.audit_log.read_bytes() == before


def test_a_worker_that_has_grown_is_replaced_between_runs(kit, monkeypatch):
    workers, files = [], bundle.installed_app()

    class Growing:
        def __init__(self, *_):
            self.has_answered, self.size = False, 150 * 2**20
            self.is_alive, self.end = lambda: True, lambda: None
            self.private_memory = lambda: self.size
            workers.append(self)

        def answer(self, message, *_):
            self.has_answered, self.size = True, self.size + 20 * 2**20
            return Message(pack(Hello()), reply_to=message)

    monkeypatch.setattr(dispatcher, "Worker", Growing)
    monkeypatch.setattr(dispatcher, "_opened", lambda _: (files, code_digest(files)))
    site = dispatcher.Dispatcher(kit, Path(), None)
    site.warm_up()
    assert not workers, "code that isn't approved must not be loaded"
    kit.approve(code_digest(files))
    site.warm_up()
    counts = []
    for run in (1, 2, 2, 2, 2, 2, 3, 4):
        context = Context(run, 1, {}, RecordDict(), {})
        site.answer(Message(pack(Hello()), 1, "train"), context, b"", True, bool)
        counts.append(len(workers))
    assert counts == [1] * 6 + [2] * 2
