"""The real trackers, each in its own process, on a run in this one."""

import socket
from dataclasses import replace

import mlflow
import pytest
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event

import fedtab
from deploy.services.processes import free_port
from fedtab.data.schema import write_schema
from serverapp import tracking
from serverapp.events import Began, Ended
from serverapp.storage.folder import RunFolder
from tests import cohorts
from tests.cohorts import Cohorts

pytestmark = pytest.mark.thorough


class Tracked(Cohorts):
    def _run(self, record):
        run = super()._run(record)
        run.emit = tracking.Tracking(record, run.emit)
        return run

    def complete(self, run):
        """As the ServerApp does."""
        run.emit(Began(str(self.folder)))
        write_schema(run.job.schema, self.folder / "schema.json")
        RunFolder(self.folder).write_results(record := super().complete(run))
        run.emit(Ended())
        return record


@pytest.fixture
def sites(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDTAB_RUNS", str(tmp_path / "runs"))
    for place in ("DATA", "CACHE", "CONFIG"):
        monkeypatch.setenv(f"WANDB_{place}_DIR", str(tmp_path / "home"))
    sites = Tracked(tmp_path, cohorts.binary(200))
    sites.config = replace(sites.config, num_server_rounds=3)
    return sites


def test_a_resume_continues_mlflows_record_and_fills_its_gaps(sites, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{tmp_path}/mlflow.db")
    sites.summary(track=("mlflow",))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hush-hush@127.0.0.1:{free_port()}")
    assert sites.resume(num_server_rounds=5).status == "completed"
    assert sites.told[-1].startswith("warning: mlflow has no whole record")
    assert "hush" not in sites.told[-1]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    record, client = sites.resume(num_server_rounds=7), mlflow.MlflowClient(uri)
    (run,) = client.search_runs([client.get_experiment_by_name("fedtab").experiment_id])
    found = client.get_metric_history(run.info.run_id, "val_loss")
    assert sorted((m.step, m.value) for m in found) == [
        (past.number, past.metrics["loss"]) for past in record.rounds
    ]
    assert (run.info.status, run.data.tags["resumed.num-server-rounds"]) == ("FINISHED", "7")
    copy = client.download_artifacts(run.info.run_id, "", str(tmp_path / "home"))
    assert len(fedtab.load(copy).history) == 7


def test_a_tracker_that_hangs_costs_only_a_wait_at_the_end(sites, monkeypatch):
    monkeypatch.setattr(tracking, "_END_SECONDS", 3)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{mute.getsockname()[1]}")
        assert sites.summary(track=("mlflow",))["status"] == "completed"
    assert "it took too long" in sites.told[-1]


def test_tensorboard_and_wandb_get_each_round_once(sites, tmp_path):
    sites.summary(track=("tensorboard", "wandb"))
    sites.resume(num_server_rounds=5)
    assert [line.split(":")[0] for line in sites.told[-2:]] == [
        "Tracked in tensorboard",
        "Tracked in wandb",
    ]
    files = sorted((tmp_path / "tensorboard").iterdir())
    events = [Event.FromString(raw) for f in files for raw in RawEventFileLoader(str(f)).Load()]
    steps = [(value.tag, event.step) for event in events for value in event.summary.value]
    assert [step for tag, step in steps if tag == "val_loss"] == [1, 2, 3, 4, 5]
    assert {("test_auroc", 5), ("_hparams_/session_start_info", 0)} <= {*steps}

    first, second = sorted(tmp_path.glob("wandb/offline-run-*/run-*.wandb"))
    assert first.name == second.name
    first, second = first.read_bytes(), second.read_bytes()
    assert first.count(b"\x08val_loss") / second.count(b"\x08val_loss") == 3 / 2
    for content in (first, second):
        assert all(
            word in content for word in (b"num-server-rounds", b"test_auroc", b"model.keras")
        )
