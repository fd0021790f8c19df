import compileall
import io
import subprocess
import zipfile
from importlib.machinery import SourceFileLoader

import pytest

from deploy.config import bundle
from deploy.flower.control import build_fab
from fedtab.errors import FedtabError, UsageError
from fedtab.protocol.bundle import code_digest, read_folder
from tests.e2e.harness import BIN


def test_the_fab_holds_no_data_key_or_run_output(tmp_path):
    app = tmp_path / "app"
    strays = [
        *("data/x/client_data/a.csv", "data/x/notes.md", "runs/1/summary.json", "lab/site.key"),
        *("lab/policy.toml", "fedtab/run/schema.json", "deploy/pki.py", "runs/fedtab/a.py"),
    ]
    bundle.unpack(bundle.installed_app() | dict.fromkeys(strays, b"SECRET"), app)
    subprocess.run([BIN / "flwr", "build"], cwd=app, check=True, capture_output=True)
    (fab,) = app.glob("*.fab")
    files = bundle.read_fab(fab.read_bytes())
    assert {path.split("/")[0] for path in files} == {
        *("fedtab", "serverapp", "clientapp", "pyproject.toml")
    }
    assert b"SECRET" not in files.values()
    assert code_digest(files) == code_digest(bundle.installed_app())


def test_the_digest_is_the_same_installed_bundled_and_unpacked(tmp_path):
    files = bundle.read_fab(build_fab(bundle.installed_app()))
    bundle.unpack(files | {"fedtab/__pycache__/x.pyc": b""}, tmp_path)
    assert code_digest(read_folder(tmp_path)) == code_digest(bundle.installed_app())


def test_the_digest_covers_code_and_entry_points_but_not_run_config():
    app = bundle.installed_app()

    def edited(path, old, new):
        assert old in app[path]
        return code_digest(app | {path: app[path].replace(old, new)})

    assert edited("pyproject.toml", b"seed = 0", b"seed = 1") == code_digest(app)
    assert edited("pyproject.toml", b"clientapp.app:app", b"os:abort") != code_digest(app)
    assert edited("fedtab/protocol/policy.py", b"5", b"1") != code_digest(app)
    assert code_digest(app | {"numpy.py": b""}) != code_digest(app)


def test_a_users_model_goes_along(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("x = 1")
    assert (
        bundle.read_fab(build_fab(bundle.app_to_submit({"model": "mine:build"})))["mine.py"]
        == b"x = 1"
    )
    with pytest.raises(UsageError, match=r"other\.py"):
        bundle.app_to_submit({"model": "other:build"})


@pytest.mark.parametrize("path", ["../out.py", "/out.py"])
def test_a_path_out_of_the_bundle_is_refused(path):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(path, "")
    with pytest.raises(FedtabError, match="leads out"):
        bundle.read_fab(buffer.getvalue())


def test_bytecode_is_lent_only_for_the_very_same_source(tmp_path, monkeypatch):
    bundle.unpack({"same.py": b"x = 1", "edited.py": b"x = 1"}, installed := tmp_path / "installed")
    compileall.compile_dir(installed, quiet=1)
    monkeypatch.setattr(bundle, "INSTALLED", installed)
    bundle.unpack({"same.py": b"x = 1", "edited.py": b"x = 2"}, app := tmp_path / "app")
    bundle.lend_bytecode(app)
    assert [path.name.split(".")[0] for path in app.glob("__pycache__/*")] == ["same"]
    loader = SourceFileLoader("same", str(app / "same.py"))
    monkeypatch.setattr(loader, "source_to_code", None)
    assert loader.get_code("same").co_filename == str(app / "same.py")
