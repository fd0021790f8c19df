"""The library beside a caller's own Keras."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import fedtab
from tests.e2e.harness import ROOT, wait_for

RUN = ROOT / "tests" / "stored" / "format-1" / "runs" / "binary"
CALLER = """
import json, os, sys, fedtab
before = dict(os.environ)
model, rows = fedtab.load(sys.argv[1]), fedtab.read_table(sys.argv[1] + "/rows.csv")
found = model.predict_proba(rows)
if not (child := os.fork()):
    sys.exit(int((model.predict_proba(rows[::-1])[::-1] - found).max() > 1e-6))
assert (model.predict_proba(rows) == found).all()
assert os.waitpid(child, 0)[1] == 0
assert dict(os.environ) == before
assert not {"keras", "tensorflow"} & sys.modules.keys()
print(json.dumps(found.tolist()))
"""


@pytest.fixture
def rows():
    return fedtab.read_table(RUN / "rows.csv")


def test_the_callers_settings_neither_count_nor_change(tmp_path, rows):
    (tmp_path / "keras.json").write_text('{"backend": "jax", "floatx": "float64"}')
    settings = {"KERAS_HOME": str(tmp_path), "KERAS_X64_MODE": "x", "KERAS_NNX_ENABLED": "1"}
    env = {name: value for name, value in os.environ.items() if name[:3] not in ("KER", "TF_")}
    printed = subprocess.check_output([sys.executable, "-c", CALLER, RUN], env=env | settings)
    np.testing.assert_array_equal(json.loads(printed), fedtab.load(RUN).predict_proba(rows))


def test_threads_get_their_own_answers_and_a_killed_child_is_replaced(rows):
    model = fedtab.load(RUN)
    expected = model.predict_proba(rows)
    (child,) = [p for p in psutil.Process().children() if "inference" in " ".join(p.cmdline())]
    child.kill()
    wait_for(lambda: child.status() == psutil.STATUS_ZOMBIE and child.num_threads() == 1)
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda row: model.predict_proba(rows.iloc[[row]])[0], range(len(rows)))
        np.testing.assert_allclose(list(found), expected, atol=1e-6)
