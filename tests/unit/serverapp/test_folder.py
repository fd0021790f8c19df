"""What a run's folder shows while the run goes on."""

import shutil
from dataclasses import replace

import pytest

from serverapp.storage.folder import RunFolder
from tests.e2e.harness import ROOT, history_of


@pytest.mark.parametrize("run", ["format-1/interrupted/fedyogi", "format-4/runs/blend"])
def test_a_resume_takes_no_line_from_the_history_and_a_new_one_waits_for_its_metrics(run, tmp_path):
    shutil.copytree(ROOT / "tests" / "stored" / run, tmp_path, dirs_exist_ok=True)
    record = RunFolder(tmp_path).checkpoints.load()
    RunFolder(tmp_path).write_results(record)
    shown, folder = history_of(tmp_path), RunFolder(tmp_path)
    assert len(shown) == len(record.rounds) > 0

    for added in (0, 0, 1):
        folder.save_progress(record)
        history = history_of(tmp_path)
        assert history[: len(shown)] == shown and len(history) == len(shown) + added
        record.rounds.append(replace(record.rounds[-1], number=len(record.rounds) + 1))
