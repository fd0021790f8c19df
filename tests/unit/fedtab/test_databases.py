"""A mapping's query, against SQLite and a real PostgreSQL."""

import json
import signal
import sqlite3
import threading
import traceback
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import psutil
import pytest
import sqlalchemy

import fedtab
from clientapp.release import ClearRelease, PrivateRelease
from deploy.config.kit import Kit
from deploy.containers import compose
from deploy.services.processes import free_port
from fedtab.base.processes import wait_for
from fedtab.errors import DatabaseError, FedtabError, MappingError, UsageError
from fedtab.protocol.messages import Origin
from fedtab.protocol.policy import Policy
from fedtab.tables import database
from fedtab.tables.layout import site_files
from fedtab.tables.mapping import read_mapping
from serverapp.summary import summarise
from tests import cohorts
from tests.cohorts import Cohorts
from tests.e2e.harness import write_sites
from tests.privacy import PrivateWire
from tests.servers import PASSWORD, Postgres


def mapping(path, url, query="SELECT * FROM visits", top="", **more):
    keys = {"url": url, "query": query} | {k.replace("_", "-"): v for k, v in more.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (f"{key} = {json.dumps(value)}" for key, value in keys.items())
    path.write_text("\n".join([top, "[database]", *lines]))
    return path


class Sqlite(Postgres):
    def __init__(self, path):
        self.url = f"sqlite:///{path}"
        self.engine = sqlalchemy.create_engine(self.url, poolclass=sqlalchemy.NullPool)


@pytest.fixture(params=["sqlite", "postgres"])
def server(request, tmp_path):
    found = Sqlite(tmp_path / "my #1.db")
    found = request.getfixturevalue("postgres") if request.param == "postgres" else found
    found.put("visits", cohorts.binary(300))
    return found


def refusal(path):
    with pytest.raises(MappingError) as caught:
        fedtab.read_table(path)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def test_a_query_gives_what_a_file_of_its_rows_does(server, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_BATCH_ROWS", 2)
    frame = pd.DataFrame(
        {
            "dose": [None, None, 1.234, 2.5, -0.125],
            "count": [1, 2, 3, 4, 5],
            "zip": ["00420", "1", None, "00420", "7"],
            "ward": ["Süd", "50% off", "a:b", "", None],
            "seen": pd.to_datetime(["2024-01-31 08:30", "2024-02-01 00:00", None] + [None] * 2),
            "card": [2**60 + n for n in range(5)],
            "sick": [True, False, True, True, False],
        }
    )
    server.put("kinds", frame)
    frame.to_csv(tmp_path / "same.csv", index=False)
    query = "SELECT * FROM kinds WHERE 'a:b' LIKE '%:b';"
    found = fedtab.read_table(mapping(tmp_path / "site.toml", server.url, query))
    wanted = fedtab.read_table(tmp_path / "same.csv")
    pd.testing.assert_frame_equal(found.astype({"sick": bool}), wanted)


def test_a_column_of_sqlites_may_mix_kinds_under_a_decimal_comma(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_BATCH_ROWS", 2)
    with closing(sqlite3.connect(tmp_path / "x.db")) as file, file:
        file.execute("CREATE TABLE visits (dose)")
        file.executemany("INSERT INTO visits VALUES (?)", [(1.234,), (7,), ("2,5",), (3.5,)])
    path = mapping(tmp_path / "site.toml", "sqlite:///x.db", top='decimal = ","')
    assert fedtab.read_table(path).dose.tolist() == [1.234, 7, 2.5, 3.5]


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM visits",
        "DROP TABLE visits",
        "DELETE FROM visits RETURNING *",
        "SELECT 1; DELETE FROM visits",
        "SELECT 1; COMMIT; DELETE FROM visits; COMMIT",
        "WITH gone AS (DELETE FROM visits RETURNING *) SELECT * FROM gone",
    ],
)
def test_no_query_can_write(server, tmp_path, query):
    assert "one SELECT" in refusal(mapping(tmp_path / "site.toml", server.url, query))
    assert server.ask("SELECT count(*) FROM visits") == [(300,)]


def test_nor_can_a_function_that_it_calls(postgres, tmp_path):
    with postgres.engine.begin() as connection:
        connection.exec_driver_sql("CREATE SEQUENCE IF NOT EXISTS tickets")
    path = mapping(tmp_path / "site.toml", postgres.url, "SELECT nextval('tickets')")
    assert "read-only" in refusal(path)


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("SELECT * FROM visit", r"refused the query \(.*visit"),
        ("SELEKT 1", r"refused the query \(.*syntax"),
        ("SELECT * FROM visits WHERE age < 0", "gives no rows"),
    ],
)
def test_a_bad_query_is_told_with_the_databases_reason(server, tmp_path, query, reason):
    with pytest.raises(DatabaseError, match=reason):
        fedtab.read_table(mapping(tmp_path / "site.toml", server.url, query))


def test_an_endless_query_has_a_deadline(server, tmp_path):
    query = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n"
    assert "in 0.3 s" in refusal(mapping(tmp_path / "s.toml", server.url, query, timeout=0.3))


def test_so_has_a_server_that_is_paused(postgres, tmp_path):
    pid = (postgres.folder / "data" / "postmaster.pid").read_text().split()[0]
    (master := psutil.Process(int(pid))).send_signal(signal.SIGSTOP)
    try:
        assert "in 0.3 s" in refusal(mapping(tmp_path / "s.toml", postgres.url, timeout=0.3))
    finally:
        master.send_signal(signal.SIGCONT)


def test_a_connection_that_is_lost_between_batches_gives_no_rows(postgres, tmp_path):
    query = "SELECT i, pg_sleep((i > 6000)::int)::text FROM generate_series(1, 6100) i"
    cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    cutter = threading.Thread(target=wait_for, args=(lambda: postgres.ask(cut), 60))
    cutter.start()
    assert "connection was lost" in refusal(mapping(tmp_path / "s.toml", postgres.url, query))
    cutter.join()


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("postgresql://nobody:{password}@127.0.0.1:{port}/postgres", "authentication failed"),
        ("postgresql://owner:{password}@127.0.0.1:{closed}/postgres", "can't connect"),
        ("postgresql://owner@127.0.0.1:{port}/{password}?password={password}", "can't connect"),
        ("postgresql://owner:a@{password}@127.0.0.1:{port}/postgres", "as %40"),
        ("postgresql://owner:{password}/postgres", "url must be like"),
        ("host=127.0.0.1 password={password}", "url must be like"),
        ("nosuchkind://owner:{password}@127.0.0.1:{closed}/x", "driver"),
        ("sqlite:///absent.db", "no SQLite file"),
    ],
)
def test_no_error_shows_the_password(postgres, tmp_path, url, reason):
    url = url.format(password=PASSWORD, port=postgres.engine.url.port, closed=free_port())
    path = mapping(tmp_path / "site.toml", url)
    assert reason in refusal(path) and PASSWORD not in repr(read_mapping(path))
    assert [file.name for file in tmp_path.iterdir()] == ["site.toml"]


def test_nor_does_a_mistake_in_the_mapping(tmp_path):
    assert "url must be" in refusal(mapping(tmp_path / "site.toml", [f"x://u:{PASSWORD}@h"]))
    assert "password-file" in refusal(mapping(tmp_path / "site.toml", "x://", password=PASSWORD))


def test_the_password_may_be_in_a_file(postgres, tmp_path):
    (tmp_path / "secret").write_text(f"{PASSWORD}\r\n")
    url = postgres.url.replace(f":{PASSWORD}", "")
    path = mapping(tmp_path / "site.toml", url, "SELECT 1.5 AS x", password_file="secret")
    assert fedtab.read_table(path).x.tolist() == [1.5]


@pytest.mark.parametrize("release", [ClearRelease, PrivateRelease])
def test_the_coordinator_learns_nothing_of_the_query(release):
    _, reason = release(Policy()).refusal(DatabaseError("invalid input: 'Okapi'"))
    assert "Okapi" not in reason and "log" in reason


def test_a_run_and_its_resumes_have_one_snapshot_and_the_next_run_a_new_one(server, tmp_path):
    path = mapping(tmp_path / "data" / "client_data" / "b.toml", server.url)
    sites = Cohorts(tmp_path, cohorts.binary(300, 1))
    whole = sites.summary(num_server_rounds=4)
    run = sites.begin(num_server_rounds=2)
    server.put("visits", cohorts.binary(100, 2), "append")
    sites.complete(run)
    for check in range(4):
        replace(sites.sites["b"], origin=Origin(f"check {check}")).table()
    mapping(path, "sqlite:///absent.db")
    assert summarise(sites.resume(num_server_rounds=4))["metrics"] == whole["metrics"]
    mapping(path, server.url, snapshots=2)
    assert sites.begin().record.profiles["b"].rows == 400
    kept = [*(tmp_path / "b" / "kept" / "snapshots").iterdir()]
    assert len(kept) == 3 and not any(file.stat().st_mode & 0o077 for file in kept)


def test_without_its_snapshot_a_run_resumes_only_on_the_same_rows(tmp_path):
    (server := Sqlite(tmp_path / "x.db")).put("visits", cohorts.binary(300))
    mapping(tmp_path / "data" / "client_data" / "b.toml", server.url)
    sites = Cohorts(tmp_path, cohorts.binary(300, 1))
    sites.summary(num_server_rounds=2)

    def resume():
        for file in (tmp_path / "b" / "kept" / "snapshots").iterdir():
            file.unlink()
        return sites.resume(num_server_rounds=3)

    assert len(resume().rounds) == 3
    server.put("visits", cohorts.binary(1, 2), "append")
    with pytest.raises(FedtabError, match="has changed since the run began"):
        resume()


def test_a_private_run_reads_a_query_as_it_reads_a_file(tmp_path):
    data = write_sites(tmp_path / "data", "abc")
    file = data / "client_data" / "a.csv"
    (server := Sqlite(tmp_path / "x.db")).put("visits", pd.read_csv(file))
    wire = PrivateWire(tmp_path, data=data)
    table = wire.begin().job.table
    site = replace(wire.sites["a"], data=mapping(tmp_path / "a.toml", server.url))
    of_file, of_query = (one.table().private(table) for one in (wire.sites["a"], site))
    assert np.array_equal(of_file.test, of_query.test) and len(of_query.train) > 90
    assert site.table().misread(table) == []


def test_a_site_has_a_file_or_a_query_and_never_both(tmp_path):
    data = write_sites(tmp_path / "data", "a")
    path = mapping(data / "client_data" / "b.toml", "sqlite:///x.db", top="\ufeffnot valid TOML")
    assert [*site_files(data)] == ["a", "b"]
    with pytest.raises(UsageError, match=r"--compose doesn't work with the \[database\]"):
        compose.require_usable([path])
    path.rename(path := path.with_name("a.toml"))
    with pytest.raises(UsageError, match="one or the other"):
        site_files(data)
    path.rename((kit := Kit(tmp_path)).own_mapping)
    assert kit.mapping(kit.own_mapping) == kit.own_mapping
    with pytest.raises(FedtabError, match="without --data"):
        kit.mapping(data / "client_data" / "a.csv")
