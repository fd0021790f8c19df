"""Every two features are in one whole run together, or refuse each other by name."""

import itertools
import random
import re

import numpy as np
import pandas as pd
import pytest

import fedtab
from fedtab.base.settings import keys
from fedtab.data.schema import write_schema
from fedtab.errors import FedtabError
from fedtab.onnx_export import write_onnx
from fedtab.training.config import RunConfig, parse_config
from serverapp.storage.folder import RunFolder
from tests import cohorts
from tests.cohorts import Cohorts

# Of each group, a run has one at most. A feature is its run config, and how a refusal names it.
GROUPS = [
    {
        "multiclass": ({"label": "grade"}, "classes"),
        "regression": ({"label": "days", "task": "regression"}, "regression|classes"),
        "survival": ({"label": "days", "task": "survival", "event": "died"}, "survival|classes"),
    },
    {
        "blend": ({"model": "auto"}, "auto"),
        "trees": ({"model": "trees"}, "trees"),
        "own model": ({"model": "tests.networks:nested"}, "model"),
    },
    {
        **{name: ({"strategy": name}, "strategy") for name in ("fedadam", "scaffold", "median")},
        "fedproto": ({"strategy": "fedproto"}, "strategy|fedproto"),
        "own strategy": ({"strategy": "tests.e2e.toy_strategy:Momentum"}, "strategy"),
    },
    {
        "threshold": ({"threshold": 0.4}, "threshold"),
        "target": ({"target-sensitivity": 0.8}, "target-sensitivity"),
    },
    {"masks": ({"secure-aggregation": True}, "secure-aggregation|masks")},
    {"epsilon": ({"epsilon": 50}, "epsilon")},
    {"class weights": ({"class-weights": "balanced"}, "class-weights")},
    {"subgroups": ({"subgroups": "sex"}, "subgroups")},
    {"holdout": ({"holdout-sites": "e"}, "holdout-sites")},
    {"time split": ({"split-column": "year", "test-from": "2022"}, "split-column")},
    {"people": ({"group-column": "person"}, "group-column")},
    {"dropout": ({"site-dropout": 0.2}, "site-dropout")},
    {"alone": ({"compare-local": True}, "compare-local")},
    {"retraining": ({}, "init-from")},
    {"resume": ({}, "resume")},
]
FEATURES = {name: feature for group in GROUPS for name, feature in group.items()}
REFUSED = {
    "epsilon": "survival, trees, fedadam, scaffold, median, fedproto, own strategy, target, "
    "class weights, subgroups, holdout, time split, retraining",
    "masks": "scaffold, median, fedproto",
    "trees": "fedadam, scaffold, fedproto",
    "multiclass": "threshold, target",
    "regression": "threshold, target, class weights, fedproto",
    "survival": "threshold, target, class weights, fedproto",
}
REFUSED_PAIRS = [(one, other) for one in REFUSED for other in REFUSED[one].split(", ")]
STUDY = """other-columns = "ignore"
[columns]
Label = { categories = [0, 1] }
grade = { categories = ["low", "middle", "high"] }
days = { bounds = [0, 2000] }
age = { bounds = [18, 99] }
sex = { categories = ["f", "m"] }
"""


def covering_runs():
    """Greedily, the fewest sets of features that hold each pair that isn't refused."""
    rng, refused = random.Random(0), set(map(frozenset, REFUSED_PAIRS))
    both = (itertools.product(*two) for two in itertools.combinations(GROUPS, 2))
    left = set(map(frozenset, itertools.chain(*both))) - refused

    def candidate():
        run = sorted(rng.choice(sorted(map(sorted, left))))
        for group in rng.sample(GROUPS, len(GROUPS)):
            fit = [n for n in group if not {frozenset((n, o)) for o in run} & refused]
            gains = {n: len({frozenset((n, o)) for o in run} & left) for n in fit}
            if any(gains.values()) and not group.keys() & run:
                run.append(max(gains, key=gains.get))
        return left & set(map(frozenset, itertools.combinations(run, 2))), sorted(run)

    while left:
        new, run = max((candidate() for _ in range(20)), key=lambda one: len(one[0]))
        left -= new
        yield run


def table(seed):
    frame = cohorts.cohort(240, seed)
    grades = np.array(["low", "middle", "high"])[frame.Label + (frame.age > 60)]
    person = np.arange(240) // 2
    return frame.assign(grade=grades, person=person + 1000 * seed, year=2015 + person % 9)


def begin(folder, features):
    values = {"model": "mlp", "num-server-rounds": 3, "compare-local": False, "wait-timeout": 0.01}
    for name in features:
        values |= FEATURES[name][0]
    unused = {"Label", "grade", "days"} - {values.get("label", "Label")}
    values["ignore-columns"] = ",".join(sorted(unused))
    config = parse_config(values | ({"init-from": "earlier"} if "retraining" in features else {}))
    sites = Cohorts(folder, *map(table, range(5)), study=STUDY)
    sites.config = RunConfig()
    return sites, {one.name: getattr(config, one.name) for one in keys(RunConfig).values()}


@pytest.mark.parametrize("pair", REFUSED_PAIRS, ids=" + ".join)
def test_a_pair_is_refused_by_name_before_any_site_trains(tmp_path, pair):
    sites = None
    with pytest.raises(FedtabError) as refusal:
        sites, config = begin(tmp_path, pair)
        sites.begin(**config)
    for name in pair:
        assert re.search(FEATURES[name][1], str(refusal.value)), name
    assert not sites or all(asked.message_type.startswith("query") for _, asked, _ in sites.log)


@pytest.mark.thorough
@pytest.mark.parametrize("features", list(covering_runs()), ids=" + ".join)
def test_features_work_together(tmp_path, features):
    sites, config = begin(tmp_path, features)
    earlier = None
    if "retraining" in features:
        first = sites.begin(**config | {"init_from": "", "compare_local": False})
        earlier = sites.complete(first)
    run = sites.begin(earlier, **config)
    if "resume" in features:
        run.train()
        record = sites.resume()
    else:
        record = sites.complete(run)
    write_schema(record.job.schema, tmp_path / "schema.json")
    summary = RunFolder(tmp_path).write_results(record)
    assert (summary["status"], summary["headline"]["rows"] > 0) == ("completed", True)
    assert all("site-dropout" in failure["reason"] for failure in summary["failures"])
    assert (tmp_path / "report.html").exists() and (tmp_path / "paper").is_dir()
    write_onnx(model := fedtab.load(tmp_path), tmp_path / "model.onnx")  # Which tests it too.
    assert not pd.isna(np.asarray(model.predict(table(9)))).any()
