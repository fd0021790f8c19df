"""What the architecture page promises to those who extend fedtab."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from serverapp.storage.checkpoint import Checkpoints
from tests.e2e.harness import summary_of


def register(package, module, line):
    shutil.copy(Path(__file__).with_name(f"{module}.py"), package)
    registry = package / "__init__.py"
    registry.write_text(registry.read_text().replace("= {\n", f"= {{\n    {line},\n", 1))


def test_a_task_and_a_strategy_each_take_one_file_and_one_line(checkout):
    task = '"counts": resolve_name("fedtab.tasks.toy_task:Counts")'
    strategy = '"momentum": resolve_name("fedtab.strategies.toy_strategy:Momentum")()'
    register(checkout.folder / "fedtab" / "tasks", "toy_task", task)
    register(checkout.folder / "fedtab" / "strategies", "toy_strategy", strategy)
    checkout.env["PYTHONPATH"] = str(checkout.folder)

    random, tables = np.random.default_rng(0), checkout.folder / "data" / "client_data"
    tables.mkdir(parents=True)
    for site in "ab":
        x = random.normal(size=600).round(3)
        visits = pd.DataFrame({"x": x, "Label": random.poisson(np.exp(1 + x / 2))})
        visits.to_csv(tables / f"{site}.csv", index=False)
    config = 'task="counts" strategy="momentum" model="linear" num-server-rounds=25'
    told = checkout.run("fedtab", "run", "data", "--out", "run", "-c", config).stderr

    run = checkout.folder / "run"
    assert "The model has RMD" in told
    assert summary_of(run)["sites"]["a"]["comparison"]["metric"] == "rmd"
    assert "RMD is the root of the mean deviance" in (run / "report.html").read_text()
    assert Checkpoints(run).load().learning.state.momentum is not None
    printed = checkout.run("fedtab", "predict", run, tables / "b.csv").stdout
    rates = pd.read_csv(io.StringIO(printed)).prediction
    np.testing.assert_allclose(rates, np.exp(1 + x / 2), rtol=0.2)
