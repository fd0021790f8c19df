"""Is the federated model as good as pooling the data? Scores on each folder's holdout.csv.

    python benchmarks/accuracy.py DATA [DATA ...] [--seeds 5] [-c CONFIG] [--pooled]

Every model gets the default config and the same encoded rows. The holdout steers no choice. All
but --federated-only and --attack need `pip install lightgbm`.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge

from benchmarks.in_process import Federation, scaled_up
from clientapp.data.table import Splits
from clientapp.evaluation.assessment import train_alone
from clientapp.site import Site
from deploy.cli.options import overrides
from fedtab.data.inputs import Rows
from fedtab.data.new_rows import RowReader
from fedtab.data.study import Study
from fedtab.errors import FedtabError
from fedtab.networks.blend import Blend
from fedtab.protocol.policy import Policy
from fedtab.tasks import task_of
from fedtab.tasks.labelled import labelled_rows
from fedtab.training.config import parse_config
from fedtab.training.design import with_study

Predictions = Iterator[tuple[str, np.ndarray | None]]
"""Each model's name and its predictions for the holdout; None if its training diverged."""


def joined(parts: Iterable[Rows]) -> Rows:
    x, y = zip(*((part.x, part.y) for part in parts), strict=True)
    return Rows(np.concatenate(x), np.concatenate(y))


def dealt(federation: Federation, sites: int) -> Federation:
    """The same rows, dealt out evenly to so many sites."""
    splits = [
        joined(getattr(site, name) for site in federation.sites.values())
        for name in ("train", "validation", "test")
    ]
    hands = {
        f"site {i}": Splits(*(Rows(s.x[i::sites].copy(), s.y[i::sites].copy()) for s in splits))
        for i in range(sites)
    }
    return replace(federation, sites=hands)


def federated(federation: Federation, x: np.ndarray) -> Predictions:
    yield "federated", federation.predict(federation.run(), x)


def pooled(federation: Federation, x: np.ndarray) -> Predictions:
    """LightGBM stops early on the sites' validation rows, and the linear model trains on them."""
    import lightgbm

    schema, seed = federation.job.schema, federation.job.plan.seed
    train, checks = (
        joined(getattr(site, name) for site in federation.sites.values())
        for name in ("train", "validation")
    )
    linear = LogisticRegression(max_iter=1000) if schema.classes else Ridge()
    both = joined([train, checks])
    kind = lightgbm.LGBMClassifier if schema.classes else lightgbm.LGBMRegressor
    settings = {"learning_rate": 0.05, "n_estimators": 600, "reg_lambda": 1}
    trees = kind(**settings, random_state=seed, n_jobs=1, verbose=-1)
    checks = checks.take(np.isin(checks.y, train.y)) if schema.classes else checks
    stop = lightgbm.early_stopping(50, verbose=False)
    watched = {"eval_X": checks.x, "eval_y": checks.y, "callbacks": [stop]}
    for name, model, rows, how in (
        ("linear", linear, both, {}),
        ("LightGBM", trees, train, watched),
    ):
        model.fit(rows.x, rows.y, **how)
        predicted = np.zeros((len(x), task_of(schema).outputs), np.float32)
        if schema.classes:
            predicted[:, model.classes_.astype(int)] = model.predict_proba(np.asarray(x))
        else:
            predicted[:, 0] = model.predict(np.asarray(x))
        yield f"pooled, {name}", predicted


def against_pooled(federation: Federation, x: np.ndarray) -> Predictions:
    yield from federated(federation, x)
    yield from pooled(federation, x)


def comparison(federation: Federation, x: np.ndarray) -> Predictions:
    job = federation.job
    yield from federated(federation, x)
    yield "pooled, same model", federation.predict(dealt(federation, 1).run(), x)

    if job.schema.event:
        from sksurv.linear_model import CoxPHSurvivalAnalysis
        from sksurv.util import Surv

        rows = joined(r for s in federation.sites.values() for r in (s.train, s.validation))
        outcomes = Surv.from_arrays(rows.y > 0, abs(rows.y))
        risk = CoxPHSurvivalAnalysis(alpha=1).fit(rows.x, outcomes).predict(np.asarray(x))
        yield "pooled, Cox", np.exp(risk[:, None] + task_of(job.schema).offsets)
    else:
        yield from pooled(federation, x)

    for site, splits in federation.sites.items():
        model = train_alone(job, splits, Site(site, Path(), Policy(), seconds=7200))
        yield f"{site} alone", Blend(job).predict(model, x)


def attack(federation: Federation, x: np.ndarray) -> Predictions:
    """Five sites, of which one multiplies its weights and gradients by ten."""
    five, job = dealt(federation, 5), federation.job
    yield "fedavg, no attack", five.predict(five.run(), x)
    for strategy in ("fedavg", "median"):
        attacked = replace(five, job=replace(job, plan=replace(job.plan, strategy=strategy)))
        try:
            predicted = attacked.predict(attacked.run(channel=scaled_up("site 0", 10)), x)
        except FedtabError:
            predicted = None
        yield f"{strategy}, attacked", predicted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("-c", "--config", action="append", help="Run config, as for fedtab run.")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--federated-only", dest="models", action="store_const", const=federated)
    modes.add_argument("--pooled", dest="models", action="store_const", const=against_pooled)
    modes.add_argument("--attack", dest="models", action="store_const", const=attack)
    options = parser.parse_args()
    config = with_study(parse_config(overrides(options.config)), Study(), ())
    for data in options.data:
        results = defaultdict(list)
        for seed in range(options.seeds):
            federation = Federation.of_folder(data, replace(config, seed=seed))
            task = task_of(federation.job.schema)
            holdout = labelled_rows(data / "holdout.csv", RowReader(task.schema))
            started = time.process_time()
            for name, predicted in (options.models or comparison)(federation, holdout.x):
                found = {} if predicted is None else task.metrics(task.score(holdout.y, predicted))
                results[name].append({**found, "CPU seconds": time.process_time() - started})
                started = time.process_time()
        print(f"\n{data.name}: mean ± standard deviation over {options.seeds} seeds")
        for name, runs in results.items():
            print(f"  {name:30}{summary(runs)}", flush=True)


def summary(runs: list[dict[str, float]]) -> str:
    cells = []
    for metric in ("accuracy", "f1", "auroc", "auprc", "r2", "c_index", "loss"):
        if values := [run[metric] for run in runs if metric in run]:
            cells.append(f"{metric} {np.mean(values):.4f} ±{np.std(values):.4f}")
    if diverged := sum("loss" not in run for run in runs):
        cells.append(f"diverged in {diverged} of {len(runs)} runs")
    return "  ".join([*cells, f"{np.mean([run['CPU seconds'] for run in runs]):.1f} CPU s"])


if __name__ == "__main__":
    main()
