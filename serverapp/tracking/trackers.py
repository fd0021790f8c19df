"""What each tracker is told. A tracker is a subclass of `Tracker`, and a line in `TRACKERS`."""

import os
import time
from pathlib import Path
from typing import Any, Protocol

Figures = dict[str, float]
_PROJECT = "fedtab"


class Tracker(Protocol):
    id: str
    """Of its record. A resume gives it back as `known`."""

    def __init__(self, folder: Path, run_id: str, config: dict[str, Any], known: str) -> None: ...

    def log(self, rounds: dict[int, Figures]) -> None: ...

    def end(self, final: Figures, artifacts: list[Path], is_completed: bool) -> str:
        """Say where the record is."""


class MLflow(Tracker):
    def __init__(self, folder: Path, run_id: str, config: dict[str, Any], known: str) -> None:
        import mlflow
        from mlflow.entities import Param, RunTag

        self._client = client = mlflow.MlflowClient()
        try:
            run = client.get_run(known) if known else None
        except mlflow.MlflowException as error:  # The run may have moved to another server.
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            run = None
        if run is None:
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or _PROJECT
            given = os.environ.get("MLFLOW_EXPERIMENT_ID")
            experiment = given or mlflow.set_experiment(name).experiment_id
            # Not `start_run`, which would call a failed run finished as this process ends.
            tags = {"fedtab.run_id": run_id}
            run = client.create_run(experiment, tags=tags, run_name=folder.name)
        self.id, old = run.info.run_id, run.data.params
        # A parameter can't change, so what a resume changes is a tag.
        params = [Param(key, str(value)) for key, value in config.items() if key not in old]
        changed = [
            RunTag(f"resumed.{k}", str(v))
            for k, v in config.items()
            if old.get(k, str(v)) != str(v)
        ]
        client.log_batch(self.id, params=params, tags=changed)
        client.update_run(self.id, "RUNNING")

    def log(self, rounds: dict[int, Figures]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = [Metric(k, v, now, step) for step in rounds for k, v in rounds[step].items()]
        self._client.log_batch(self.id, metrics)

    def end(self, final: Figures, artifacts: list[Path], is_completed: bool) -> str:
        self.log({int(final.get("rounds", 0)): final})
        self._client.set_terminated(self.id, "FINISHED" if is_completed else "FAILED")
        for path in artifacts:
            self._client.log_artifact(self.id, str(path))
        return f"run {self.id} at {self._client.tracking_uri}"


class TensorBoard(Tracker):
    def __init__(self, folder: Path, run_id: str, config: dict[str, Any], known: str) -> None:
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self.id, self._folder = run_id, folder / "tensorboard"
        self._writer = EventFileWriter(str(self._folder))
        self._write(hparams_pb(config, run_id), 0)

    def log(self, rounds: dict[int, Figures]) -> None:
        from tensorboard.plugins.scalar.summary_v2 import scalar_pb

        for step, figures in rounds.items():
            for name, value in figures.items():
                self._write(scalar_pb(name, value), step)
        self._writer.flush()

    def end(self, final: Figures, artifacts: list[Path], is_completed: bool) -> str:
        self.log({int(final.get("rounds", 0)): final})
        self._writer.close()
        return f"tensorboard --logdir {self._folder}"

    def _write(self, summary: Any, step: int) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        event = Event(wall_time=time.time(), step=step)
        event.summary.ParseFromString(summary.SerializeToString())
        self._writer.add_event(event)


class WeightsAndBiases(Tracker):
    def __init__(self, folder: Path, run_id: str, config: dict[str, Any], known: str) -> None:
        import wandb

        self.id = f"fedtab-{run_id}"
        # All else would describe this helper process, and the coordinator's host.
        quiet = wandb.Settings(
            console="off", disable_git=True, x_disable_stats=True, x_disable_meta=True, silent=True
        )
        project = os.environ.get("WANDB_PROJECT", _PROJECT)
        self._run = wandb.init(
            project=project, id=self.id, name=folder.name, resume="allow", settings=quiet
        )
        self._run.config.update(config, allow_val_change=True)

    def log(self, rounds: dict[int, Figures]) -> None:
        for step, figures in rounds.items():
            self._run.log(figures, step=step, commit=True)

    def end(self, final: Figures, artifacts: list[Path], is_completed: bool) -> str:
        import wandb

        self._run.summary.update(final)
        if artifacts:
            files = wandb.Artifact(self.id, "model")
            for path in artifacts:
                files.add_file(str(path))
            self._run.log_artifact(files)
        where = f"wandb sync {Path(self._run.dir).parent}" if self._run.offline else self._run.url
        self._run.finish(exit_code=0 if is_completed else 1)
        return str(where)


TRACKERS: dict[str, type[Tracker]] = {
    "mlflow": MLflow,
    "tensorboard": TensorBoard,
    "wandb": WeightsAndBiases,
}
