"""What epsilon costs in accuracy: private runs under a drafted study, scored on holdout.csv.

python -m benchmarks.privacy DATA [DATA ...] [--epsilon 1 3 8] [--runs 5] [--masks yes no]
"""

import argparse
import os
import tempfile
from pathlib import Path

from fedtab.networks import isolate_keras

isolate_keras(os.environ)

import numpy as np  # noqa: E402

from benchmarks.in_process import InProcessSites, masking_sites, quiet_run  # noqa: E402
from clientapp.data.table import SiteTable  # noqa: E402
from fedtab.data.new_rows import RowReader  # noqa: E402
from fedtab.data.study import Study, parse_study  # noqa: E402
from fedtab.networks.learner import learner_for  # noqa: E402
from fedtab.protocol.policy import Policy  # noqa: E402
from fedtab.tables.layout import site_files  # noqa: E402
from fedtab.tasks import task_of  # noqa: E402
from fedtab.tasks.labelled import labelled_rows  # noqa: E402
from fedtab.tasks.task import Scoring  # noqa: E402
from fedtab.training.config import RunConfig  # noqa: E402
from fedtab.training.design import with_study  # noqa: E402
from serverapp.schema.check import check  # noqa: E402


def drafted_study(data: Path) -> Study:
    """As `fedtab check DATA --write-study` makes it."""
    tables = site_files(data).items()
    profiles = {site: SiteTable(path, Policy()).profile(RunConfig().table) for site, path in tables}
    return parse_study(check(profiles, {}, RunConfig(), Study()).draft, "study.toml", None)


def holdout_metrics(data: Path, study: Study, config: RunConfig) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as state:
        sites = InProcessSites(masking_sites(data, Path(state)))
        run = quiet_run(sites, with_study(config, study, ()), study=study)
        run.start()
        run.train()
        run.finish(Path(state, "model.keras"))
    job, chosen, task = run.job, run.record.privacy.chosen, task_of(run.job.schema)
    rows = labelled_rows(data / "holdout.csv", RowReader(job.schema, study, run.record.habits))
    predicted = learner_for(job.plan, job.schema).predict(chosen.weights, rows.x)
    return task.metrics(task.score(rows.y, predicted, Scoring(chosen.threshold)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--epsilon", type=float, nargs="+", default=[1, 3, 8])
    parser.add_argument("--masks", choices=["yes", "no"], nargs="+", default=["yes", "no"])
    parser.add_argument("--model", default="auto")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    for data in options.data:
        study = drafted_study(data)
        for masks in options.masks:
            for epsilon in options.epsilon:
                common = {"epsilon": epsilon, "secure_aggregation": masks == "yes"}
                common |= {"model": options.model, "compare_local": False}
                configs = (RunConfig(seed=seed, **common) for seed in range(options.runs))
                runs = [holdout_metrics(data, study, config) for config in configs]
                shown = [
                    name for name in ("accuracy", "auroc", "f1", "r2", "loss") if name in runs[0]
                ]
                values = {name: [run[name] for run in runs] for name in shown}
                figures = (f"{n} {np.mean(v):.4f} ± {np.std(v):.4f}" for n, v in values.items())
                print(f"{data.name}, masks {masks}, epsilon {epsilon:g}:", *figures, flush=True)


if __name__ == "__main__":
    main()
