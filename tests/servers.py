"""A real PostgreSQL and a real MLflow server, on loopback."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest
import sqlalchemy

from deploy.services.processes import end_all, free_port
from fedtab.base.processes import wait_for
from tests.needs import require

PASSWORD = "hush-4711-hush"


class Postgres:
    def __init__(self, port, folder):
        self.url = f"postgresql://owner:{PASSWORD}@127.0.0.1:{port}/postgres"
        self.folder = folder
        driven = self.url.replace("postgresql:", "postgresql+psycopg:")
        self.engine = sqlalchemy.create_engine(driven, poolclass=sqlalchemy.NullPool)

    def put(self, name, frame, how="replace"):
        frame.to_sql(name, self.engine, index=False, if_exists=how)

    def ask(self, statement):
        with self.engine.begin() as connection:
            return connection.exec_driver_sql(statement).all()


@pytest.fixture(scope="session")
def postgres():
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    require(found[0], "needs PostgreSQL's server programs")
    programs, port = Path(found[0]).parent, free_port()
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # It won't run as root.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, "nobody")

        def call(program, *arguments):
            command = [programs / program, "-D", folder / "data", *arguments]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL, **user)

        login = "--username=owner", "--auth=scram-sha-256", "--pwfile=password"
        call("initdb", *login, "--no-sync", "--encoding=UTF8", "--no-locale")
        options = f"-p {port} -h 127.0.0.1 -k {folder} -F"
        call("pg_ctl", "start", "--wait", "-l", folder / "log", "-o", options)
        try:
            yield Postgres(port, folder)
        finally:
            call("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture
def mlflow_server(tmp_path):
    """Its address."""
    folder, port = tmp_path / "mlflow", free_port()
    folder.mkdir()
    places = "--backend-store-uri=sqlite:///mlflow.db", "--artifacts-destination=artifacts"
    command = [sys.executable, "-m", "mlflow", "server", f"--port={port}", "--workers=1", *places]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)

    def is_up():
        with suppress(httpx.HTTPError):
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success

    try:
        wait_for(lambda: is_up() or process.poll() is not None, 180, 0.3)
        assert is_up(), (folder / "log").read_text()
        yield f"http://127.0.0.1:{port}"
    finally:
        with suppress(psutil.NoSuchProcess):
            end_all([psutil.Process(process.pid)], patience=0)
        process.wait()
