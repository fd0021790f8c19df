"""Times stock Flower's default processes: `python stock.py DATA RUNS`, in a scratch folder."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

PROJECT = """
[project]
name = "stock"
version = "1.0.0"
[tool.flwr.app]
publisher = "benchmark"
components = { serverapp = "stock_app:server", clientapp = "stock_app:client" }
config = { data = "", out = "" }
"""


def main(data, runs):
    app = Path("app")
    app.mkdir()
    (app / "pyproject.toml").write_text(PROJECT)
    for name in ("digits.py", "stock_app.py"):
        shutil.copy(Path(__file__).with_name(name), app)
    Path("config.toml").write_text('[superlink.stock]\naddress = "127.0.0.1:9000"\ninsecure = true')
    link = ["flower-superlink", "--insecure", "--disable-runtime-dependency-installation"]
    subprocess.Popen([*link, "--port=9000"])
    time.sleep(8)
    for number in (1, 2):
        node = ["flower-supernode", "--insecure", "--superlink=127.0.0.1:9000"]
        subprocess.Popen([*node, f"--port={9000 + number}", f"--node-config=number={number}"])
    time.sleep(10)
    results = []
    for _ in range(int(runs)):
        config = f"data={json.dumps(data)} out={json.dumps(str(Path.cwd()))}"
        began = time.time()
        subprocess.run(["flwr", "run", app, "stock", "--stream", "-c", config], check=True)
        results.append(
            {"seconds": time.time() - began} | json.loads(Path("result.json").read_text())
        )
        Path("result.json").unlink()
    Path("results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
