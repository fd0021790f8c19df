"""Is the verdict on joining right? Checked on holdout.csv, which no site has.

    python -m benchmarks.joining DATA [DATA ...] [--seeds 5] [-c CONFIG]

For each site, the reported gain stands beside the true one on the holdout's rows. Then each pair of
seeds gives two equally good shared models, and their verdicts on draws of holdout rows are counted.
"""

import argparse
import os
import tempfile
from itertools import combinations
from pathlib import Path

from fedtab.networks import isolate_keras

isolate_keras(os.environ)

import numpy as np  # noqa: E402

from benchmarks.in_process import InProcessSites, masking_sites, quiet_run  # noqa: E402
from clientapp.evaluation.assessment import train_alone  # noqa: E402
from deploy.cli.options import overrides  # noqa: E402
from fedtab.data.new_rows import RowReader  # noqa: E402
from fedtab.data.study import Study  # noqa: E402
from fedtab.networks.blend import Blend  # noqa: E402
from fedtab.protocol.rounds import Chosen  # noqa: E402
from fedtab.scoring import joining  # noqa: E402
from fedtab.scoring.intervals import Mean  # noqa: E402
from fedtab.tasks import task_of  # noqa: E402
from fedtab.tasks.labelled import labelled_rows  # noqa: E402
from fedtab.training.config import RunConfig, parse_config  # noqa: E402
from fedtab.training.design import with_study  # noqa: E402
from fedtab.training.learning import chosen  # noqa: E402
from serverapp.summary import summarise  # noqa: E402

DRAWS = 100


def holdout_losses(data: Path, config: RunConfig) -> tuple[np.ndarray, int]:
    """Of the shared model; and the run's test rows."""
    with tempfile.TemporaryDirectory() as state:
        sites = masking_sites(data, Path(state))
        run = quiet_run(InProcessSites(sites), config)
        run.start()
        run.train()
        run.finish(Path(state, "model.keras"))
    job, found = run.job, summarise(run.record)["joining"]
    rows = labelled_rows(data / "holdout.csv", RowReader(job.schema))

    def losses(model: Chosen) -> np.ndarray:
        return task_of(job.schema).row_losses(rows.y, Blend(job).predict(model, rows.x))

    shared, each = losses(chosen(run.record.learning)), []
    for name, own in found["sites"].items():
        splits = sites[name].table().split(job.table, job.schema)
        true = np.mean(losses(train_alone(job, splits, sites[name])) - shared)
        each.append(f"{name} {own['verdict']} {own['gain']:+.3f} (holdout {true:+.3f})")
    gain = "{verdict} {gain:+.3f} ({low:+.3f} to {high:+.3f})".format(**found)
    print(f"{data.name}, seed {config.seed}: {gain}. {'; '.join(each)}", flush=True)
    return shared, found["rows"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("-c", "--config", action="append", help="Run config, as for fedtab run.")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    for data in options.data:
        configs = (overrides([*(options.config or []), f"seed={n}"]) for n in range(options.seeds))
        runs = [holdout_losses(data, with_study(parse_config(c), Study(), c)) for c in configs]
        verdicts = []
        for (one, rows), (other, _) in combinations(runs, 2):
            for _ in range(DRAWS):
                some = rng.permutation(len(one))[:rows]
                found = joining.gain(Mean.of((other - one)[some]), joining.Lacking(), one.mean())
                verdicts.append(joining.verdict(found.low, found.high) != "unclear")
        if verdicts:
            print(f"{data.name}: equally good models get a verdict in {np.mean(verdicts):.1%}")


if __name__ == "__main__":
    main()
