"""fedtab from a script and from a notebook, with trackers, a database and the export."""

import json
import shutil
import signal
import textwrap

import mlflow
import pandas as pd
import pytest

from tests.e2e.harness import ROOT, history_of, summary_of, wait_for, write_sites
from tests.servers import PASSWORD

START = """
import json, pathlib, sys
import numpy as np, pandas as pd
import fedtab
frames = {p.stem: pd.read_csv(p) for p in sorted(pathlib.Path("data/client_data").glob("*.csv"))}
quick = {"model": "mlp", "hidden_layers": [np.int64(8)], "patience": 0, "compare_local": np.False_}
"""


@pytest.fixture
def script(checkout, tmp_path):
    """Without a `__main__` guard."""
    write_sites(checkout.folder / "data", "ab", rows=300)
    (scratch := tmp_path / "scratch").mkdir()
    checkout.env["TMPDIR"] = str(scratch)

    def start(text):
        (checkout.folder / "script.py").write_text(START + textwrap.dedent(text))
        return checkout.start("python", "script.py")

    return start


def copies(checkout):
    return [*(checkout.folder / "scratch").glob("fedtab-*")]


def test_the_example_notebook_goes_from_frames_to_a_prediction(checkout):
    path = shutil.copy(ROOT / "examples" / "quickstart.ipynb", checkout.folder)
    checkout.env |= dict.fromkeys(("IPYTHONDIR", "JUPYTER_DATA_DIR"), str(checkout.folder / ".j"))
    checkout.run("jupyter", "execute", "--inplace", path)
    cells = json.loads((checkout.folder / "quickstart.ipynb").read_text())["cells"]
    shown = json.dumps(outputs := [cell["outputs"] for cell in cells if cell.get("outputs")])
    assert "3 sites will train together" in shown and "round 20/20" in shown
    assert "<h4>Predicting" in shown and "AUROC" in shown
    assert "benign" in str(outputs[-1]) or "malignant" in str(outputs[-1])
    assert not checkout.processes()


def test_a_tracked_run_is_retrained_from_postgres_compared_and_exported(
    checkout, script, postgres, mlflow_server
):
    folder, token = checkout.folder, "tracker-token-0815"
    checkout.env |= {"MLFLOW_TRACKING_URI": mlflow_server, "MLFLOW_TRACKING_TOKEN": token}
    (folder / "mine.py").write_text((ROOT / "tests" / "e2e" / "toy_strategy.py").read_text())
    done = checkout.finish(
        script("""
        rows = []
        config = quick | {"num_server_rounds": 4, "strategy": "mine:Momentum", "track": ["mlflow"]}
        run = fedtab.train(frames, config, "first", on_round=rows.append)
        pd.testing.assert_frame_equal(pd.DataFrame(rows), run.history, atol=1e-4, rtol=0)
        assert fedtab.load("first").summary == run.summary and "tensorflow" not in sys.modules
        print(json.dumps(run.predict([{"a": 2, "b": 2, "c": None, "ward": "north"}]).tolist()))
        """)
    )
    assert json.loads(done.stdout) == ["yes"] and "round 4/4" in done.stderr
    assert not checkout.processes() and not copies(checkout)

    client = mlflow.MlflowClient(mlflow_server)
    experiment = client.get_experiment_by_name("fedtab").experiment_id
    (tracked,) = client.search_runs([experiment])
    assert (tracked.info.status, tracked.data.params["hidden-layers"]) == ("FINISHED", "8")
    auroc = summary_of(folder / "first")["metrics"]["test"]["auroc"]
    assert tracked.data.metrics["test_auroc"] == auroc
    losses = [one.value for one in client.get_metric_history(tracked.info.run_id, "val_loss")]
    assert losses == pytest.approx([float(row["loss"]) for row in history_of(folder / "first")])

    tables, more = folder / "data" / "client_data", write_sites(folder / "more", "b", seed=5)
    rows = pd.concat(map(pd.read_csv, [tables / "b.csv", more / "client_data" / "b.csv"]))
    postgres.put("visits", rows.sample(frac=1, random_state=0))
    (tables / "b.csv").unlink()
    (tables / "b.toml").write_text(f'[database]\nurl = "{postgres.url}"\nquery = "TABLE visits"')
    checkout.run("fedtab", "up", "data")
    again = "-c", 'init-from="first" out="second" track="mlflow"'
    told = checkout.run("flwr", "run", ".", "local-deployment", "--stream", *again).stdout
    assert "the app has no module" in told  # Unlike fedtab, Flower takes no loose file along.
    options = "--on", "local-deployment", "--init-from", "first", "--out", "third"
    told = checkout.run("fedtab", "run", *options).stderr
    assert "On the same rows, the earlier model has Accuracy" in told and "warning" not in told
    recalled = summary_of(folder / "third")["retraining"]["sites"]["b"]
    assert recalled == {"seen": 300, "new": 120, "lost": 0}
    again = "-c", 'init-from="first" out="fourth" track="mlflow" strategy="fedavg"'
    told = checkout.run("flwr", "run", ".", "local-deployment", "--stream", *again).stdout
    ends = sorted(one.info.status for one in client.search_runs([experiment]))
    assert "Tracked in mlflow" in told and ends == ["FAILED", "FINISHED", "FINISHED"]
    checkout.run("fedtab", "down")
    for path in filter(
        lambda path: path.is_file() and path != tables / "b.toml", folder.rglob("*")
    ):
        assert PASSWORD.encode() not in (content := path.read_bytes()), path
        assert token.encode() not in content, path

    compared = checkout.run("fedtab", "compare", "first", "third", "fourth")
    assert "test auroc" in compared.stdout and '"mine:Momentum"' in compared.stdout
    assert '"first" and "third" differ at site "b"' in compared.stderr
    checkout.run("fedtab", "export", "third", "--onnx", "model.onnx")
    page = (ROOT / "docs" / "serving.md").read_text()
    example = page.split("```python\n")[1].split("```")[0]
    assert checkout.run("python", "-c", example).stdout.startswith("['yes'")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupt_leaves_no_process_and_no_copy_of_the_rows(checkout, script, how):
    process = script("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            fedtab.train(frames, quick | {"num_server_rounds": 100_000}, "run", verbose=False)
        except KeyboardInterrupt as interrupt:
            print(*interrupt.__notes__, [*pathlib.Path("scratch").glob("fedtab-*")])
            run = fedtab.train(frames, {"num_server_rounds": 1}, resume="run", verbose=False)
            print(run.summary["status"])
        """)
    wait_for(lambda: len(history_of(checkout.folder / "run")) > 1, 200)
    assert copies(checkout)
    process.send_signal(how)
    done = checkout.finish(process, 0 if how == signal.SIGINT else -how)
    if how == signal.SIGINT:
        assert done.stdout.endswith("add resume='run' []\ncompleted\n") and not done.stderr
    wait_for(lambda: not checkout.processes() and not copies(checkout))
