"""One row's latency and rows per second of a run's ONNX export, and how closely it matches.

python benchmarks/serving.py RUN FILE
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd

import fedtab


def feed_of(session, frame):
    """What docs/serving.md asks of a caller."""
    kinds = json.loads(session.get_modelmeta().custom_metadata_map["fedtab"])["columns"]
    feed = {}
    for name, kind in kinds.items():
        cells = frame[name]
        if kind == "date":
            cells = (pd.to_datetime(cells) - pd.Timestamp(0)) / pd.Timedelta(days=1)
        if kind == "category":
            feed[name] = np.array(["" if pd.isna(cell) else str(cell) for cell in cells], object)
        else:
            feed[name] = cells.to_numpy(np.float64, na_value=np.nan)
    return feed


def seconds(work, times):
    taken = []
    for index in range(times):
        began = time.perf_counter()
        work(index)
        taken.append(time.perf_counter() - began)
    return np.array(taken)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("file")
    parser.add_argument("--onnx", type=Path, help="an export that exists already")
    asked = parser.parse_args()
    model, frame = fedtab.load(asked.run), fedtab.read_table(asked.file)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        if (path := asked.onnx) is None:
            model.export_onnx(path := Path(folder, "model.onnx"))
        session, size = onnxruntime.InferenceSession(path, options), path.stat().st_size
    feed = feed_of(session, frame)
    if len(model.classes):
        gap = np.abs(session.run(None, feed)[1] - model.predict_proba(frame)).max()
    else:
        gap = np.abs(session.run(None, feed)[0] - model.predict(frame)).max()
        gap /= model.schema.target_std
    rows = [{k: v[i : i + 1] for k, v in feed.items()} for i in range(min(500, len(frame)))]
    one = seconds(lambda i: session.run(None, rows[i % len(rows)]), 3000)[500:] * 1000
    batch = {name: np.resize(cells, 1000) for name, cells in feed.items()}
    rate = 1000 / np.median(seconds(lambda _: session.run(None, batch), 20))
    keras = np.median(seconds(lambda i: model.predict(frame[i : i + 1]), 20)) * 1000
    print(
        f"{len(feed)} columns, {(model.summary.get('trees') or {}).get('count', 0)} trees, "
        f"{size / 1e6:.1f} MB | one row {np.median(one):.2f} ms, 99th percentile "
        f"{np.quantile(one, 0.99):.2f} ms | {rate:,.0f} rows/s | fedtab's own predict {keras:.0f} "
        f"ms | largest gap {gap:.0e}"
    )


if __name__ == "__main__":
    main()
