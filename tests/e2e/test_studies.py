"""People, studies and mappings, through real deployments."""

import io
import json
import re

import pandas as pd
import pytest

import fedtab
from fedtab.errors import FedtabError
from tests.e2e.harness import QUICK, last_weights, summary_of
from tests.tables import patients, save, visits

ON = ("--on", "local-deployment")
ROUNDS = f"{QUICK} num-server-rounds=2"


def audit_logs(checkout):
    logs = list(checkout.folder.glob(".flwr/fedtab/*/sites/*/state/audit.jsonl"))
    assert logs
    return "".join(log.read_text() for log in logs)


def test_a_coin_toss_for_each_person_scores_chance_and_no_record_number_leaves(checkout):
    data, run = checkout.folder / "data", checkout.folder / "run"
    frames = [visits(seed=seed, name="ref") for seed in range(3)]
    for site, frame in zip("abc", frames, strict=True):
        save(frame, data / "client_data" / f"{site}.csv")
    checkout.run("fedtab", "up", data)

    told = checkout.run("fedtab", "run", *ON, "--out", run).stderr
    assert 'column "ref" looks like an identifier and repeats' in told
    assert "1,800 test rows of 225 people" in told
    assert summary_of(run)["metrics"]["test"]["accuracy"] == pytest.approx(0.5, abs=0.1)

    checkout.run("fedtab", "check", *ON, "--write-study", data / "study.toml")
    checkout.run("flwr", "run", ".", "local-deployment", "--stream", "-c", ROUNDS)
    (second,) = (checkout.folder / "runs").iterdir()
    assert summary_of(second)["config"]["group-column"] == "ref"
    assert summary_of(second)["study"]["drawn_from_rows"]
    assert (second / "study.toml").read_text() == (data / "study.toml").read_text()

    checkout.run("fedtab", "check", *ON, "-c", 'categorical-columns="ref" group-column=""')
    numbers = {name.removeprefix("MRN-") for frame in frames for name in frame.ref}
    assert not numbers & set(re.findall(r"(?<![\w.])\d{6}(?![\w.])", audit_logs(checkout)))


def test_a_pinned_study_and_mappings_govern_training_and_prediction(checkout):
    folder, frame = checkout.folder, patients(200).rename(columns={"Label": "ill"})
    frame.loc[::10, "age"] = -9
    study = save('label = "ill"\ncolumns.age.missing = [-9]', folder / "ours.toml")
    table = save(frame, folder / "data/client_data/a.csv", "month first")
    checkout.run("fedtab", "up", "data", "--study", study)
    checkout.run("fedtab", "run", *ON, "--out", "clean", "-c", ROUNDS)

    own = frame.assign(ill=frame.ill.map({"no": 1, "yes": 2}), Geheim=1)
    save(own.rename(columns={"age": "Alter"}), table, "month first")
    mapping = 'withhold = ["Geheim"]\ncolumns.Alter.rename = "age"\n'
    save(mapping + 'columns.ill.recode = { 1 = "no", 2 = "yes" }', table.with_suffix(".toml"))
    checkout.run("flwr", "run", ".", "local-deployment", "--stream", "-c", f'{ROUNDS} out="run"')
    run = folder / "run"
    assert last_weights(run) == last_weights(folder / "clean")

    found = json.loads(
        checkout.run("fedtab", "check", *ON, "--json", "-c", "label=smoker", status=1).stdout
    )
    assert "pins the study, but the run config changes label" in found["problems"][0]
    other = save('label = "ill"', folder / "other.toml")
    assert "pins the study" in checkout.run("fedtab", "run", *ON, "--study", other, status=1).stderr
    again = ("fedtab", "run", *ON, "--resume", run)
    assert "another study" in checkout.run(*again, "--study", other, status=2).stderr
    checkout.run(*again, "-c", "num-server-rounds=3")
    save(mapping.replace("Geheim", "Gehiem"), table.with_suffix(".toml"))
    assert "its mapping is wrong" in checkout.run("fedtab", "check", *ON, status=1).stdout
    assert not re.search("Geheim|Gehiem|Alter", audit_logs(checkout))

    new = frame[:1].assign(seen="03/04/2025")
    printed = checkout.run("fedtab", "predict", run, save(new, folder / "new.csv")).stdout
    meant = new.assign(seen=pd.Timestamp("2025-03-04"), age=None)
    expected = fedtab.load(run).predict_proba(meant)[0, 1]
    assert pd.read_csv(io.StringIO(printed)).p_yes[0] == pytest.approx(expected, abs=1e-6)
    (run / "study.toml").unlink()
    with pytest.raises(FedtabError, match="missing or has been changed"):
        fedtab.load(run)
    checkout.run("fedtab", "report", run)
    assert fedtab.load(run).predict_proba(meant)[0, 1] == expected
