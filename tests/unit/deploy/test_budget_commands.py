"""What a site's operator sees and does about epsilon, and what `fedtab check` foresees of it."""

import json
import shutil
from pathlib import Path

import pytest
from flwr.app import Context, Message, RecordDict
from flwr.supercore.task_identity import TaskIdentity  # noqa: TID251
from typer.testing import CliRunner

from deploy.cli import data, lab_commands, site_commands
from deploy.config import bundle
from deploy.flower import dispatcher
from deploy.lab import membership
from deploy.site import kit_zip, local_checks
from fedtab.errors import FedtabError, UsageError
from fedtab.protocol.bundle import code_digest
from fedtab.protocol.messages import Hello
from fedtab.protocol.transport import pack
from tests.privacy import STUDY, PrivateWire
from tests.tables import save


@pytest.fixture
def kit(tmp_path):
    study = save(STUDY, tmp_path / "study.toml")
    lab = membership.init(tmp_path / "lab", "fl.example.org", ["a"], [], "", study, False, 4)
    membership.add_site(lab, "later", None)
    assert kit_zip.open_kit(lab.kit_zip("later")).policy().epsilon_budget == 4
    return kit_zip.open_kit(lab.kit_zip("a").rename(tmp_path / "a.zip"))


@pytest.fixture
def table(kit, tmp_path):
    """Of the kit's site, which has been in one run."""
    wire = PrivateWire(tmp_path / "sites")
    wire.complete(wire.begin(compare_local=True))
    shutil.copytree(wire.sites["a"].state, kit.state, dirs_exist_ok=True)
    return wire.sites["a"].data


@pytest.fixture
def budget(kit, capsys):
    def budget(**options):
        capsys.readouterr()
        site_commands.budget(kit.folder, as_json=True, **options)
        return json.loads(capsys.readouterr().out)

    return budget


def findings(kit, table):
    return {one.check: one for one in local_checks.check_here(kit, table)}


def refusal(kit, monkeypatch, files):
    TaskIdentity.run_id = TaskIdentity.task_id = TaskIdentity.node_id = 1
    monkeypatch.setattr(dispatcher, "_opened", lambda _: (files, code_digest(files)))
    kit.approve(code_digest(files))
    message, context = Message(pack(Hello()), 1, "train"), Context(1, 1, {}, RecordDict(), {})
    return (
        dispatcher.Dispatcher(kit, Path(), None)
        .answer(message, context, b"", True, bool)
        .error.reason
    )


def test_the_budget_shows_what_is_spent_and_left(kit, table, budget, capsys):
    found = budget()
    assert (found["epsilon_spent"], found["epsilon_left"]) == (pytest.approx(3, abs=1e-4), 2.386)
    docs = (Path(__file__).parents[3] / "docs" / "lab.md").read_text()
    assert [key for key in (*found, *found["runs"][0]) if f"`{key}`" not in docs] == []
    site_commands.budget(kit.folder)
    assert "Spent:  epsilon 3, for each row, in 1 run" in capsys.readouterr().out
    assert "up to 2.386" in findings(kit, table)["budget"].detail


def test_losing_the_state_folder_resets_nothing(kit, budget, monkeypatch):
    assert budget()["epsilon_left"] == 4
    with pytest.raises(UsageError, match="ledger is whole"):
        budget(new_ledger=0)
    shutil.rmtree(kit.state)
    with pytest.raises(FedtabError, match="is missing"):
        budget()
    assert findings(kit, None)["budget"].problem == "no ledger"
    kit.state.mkdir()
    assert "is missing" in refusal(kit, monkeypatch, bundle.installed_app())

    kit.ledger.write_text("{")
    assert budget(new_ledger=4)["epsilon_left"] == 0
    assert [path.read_text() for path in kit.state.glob("ledger.damaged-*")] == ["{"]
    assert findings(kit, None)["budget"].problem == "nothing left"


def test_an_app_that_knows_no_budget_is_refused_even_if_approved(kit, monkeypatch):
    kit.state.mkdir()
    old = {k: v for k, v in bundle.installed_app().items() if k != bundle.PRIVACY_MODULE}
    assert "too old" in refusal(kit, monkeypatch, old)


@pytest.mark.parametrize("budget", ["nan", "-1", "inf"])
def test_a_budget_is_a_number(tmp_path, budget):
    options = "--address", "fl.example.org", "--sites", "a", "--epsilon-budget", budget
    result = CliRunner().invoke(lab_commands.app, ["init", str(tmp_path / "lab"), *options])
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])


def test_the_site_s_own_report_is_exact_free_and_made_only_when_asked(kit, table, budget):
    before, folder = budget(), kit.reports / "1"
    assert [path.name for path in folder.iterdir()] == ["request.json"]
    site_commands.report(kit.folder, data=table)
    own = json.loads((folder / "summary.json").read_text())["sites"]["a"]
    assert f"and {own['test_rows']} test rows" in findings(kit, table)["epsilon"].detail
    assert own["comparison"]["alone"] > 0.5
    assert budget() == before
    with pytest.raises(UsageError, match='no private run "2"'):
        site_commands.report(kit.folder, "2", table)


def test_rows_that_a_private_run_would_drop_are_told_where_the_file_lies(kit, table, capsys):
    table.write_text(table.read_text().replace(",yes", ",maybe", 9))
    assert "111 rows are used, but the table has 120" in findings(kit, table)["epsilon"].detail
    site_commands.report(kit.folder, data=table)
    assert "111 rows are used" in capsys.readouterr().err
    data.check(table.parents[1], config=["epsilon=1"], study=kit.study, as_json=True)
    warnings = " ".join(json.loads(capsys.readouterr().out)["warnings"])
    assert ("111 rows are used" in warnings, "are few for epsilon=1" in warnings) == (True, True)
