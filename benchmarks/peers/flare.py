"""Times NVIDIA FLARE's POC mode: `python flare.py DATA RUNS`, in a scratch folder."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import digits
import numpy as np
from flare_client import get_flat, set_flat
from nvflare.app_common.np.recipes.fedavg import NumpyFedAvgRecipe
from nvflare.fuel.flare_api.flare_api import new_secure_session

ADMIN = "admin@nvidia.com"  # The account that POC mode creates.


def main(data, runs):
    for name in ("digits.py", "flare_client.py"):
        shutil.copy(Path(__file__).with_name(name), name)
    model = digits.build()
    NumpyFedAvgRecipe(
        name="digits",
        model=get_flat(model).tolist(),
        min_clients=2,
        num_rounds=digits.ROUNDS,
        train_script="flare_client.py",
        train_args=f"{data} {Path.cwd()}",
    ).export("jobs")
    for custom in Path("jobs").rglob("custom"):
        shutil.copy("digits.py", custom)
    subprocess.run(["nvflare", "poc", "prepare", "-n", "2"], input="y\n", text=True, check=True)
    subprocess.run(["nvflare", "poc", "start"], check=True)
    session = new_secure_session(
        ADMIN, str(next(Path("poc").glob(f"*/prod_00/{ADMIN}"))), timeout=60
    )
    time.sleep(10)
    results = []
    for _ in range(int(runs)):
        began = time.time()
        job = session.submit_job(str(Path("jobs", "digits").absolute()))
        session.monitor_job(job, timeout=900, poll_interval=0.25)
        seconds = time.time() - began
        (final,) = Path(session.download_job_result(job)).rglob("server.npy")
        set_flat(model, np.load(final))
        accuracy = model.evaluate(*digits.server_rows(data), verbose=0)[1]
        times = [float(line) for line in Path("times-1").read_text().split()]
        Path("times-1").unlink()
        results.append({"seconds": seconds, "times": times, "accuracy": accuracy})
    Path("results.json").write_text(json.dumps(results))
    session.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
