"""Training steps per second on a large table: a site's loop against default `model.fit`.

    python benchmarks/steps.py [--rows 100000] [--columns 50]

Both train the same 128-64 network with Adam for one epoch at batch size 32, shuffling included.
Each figure is the median of three epochs, after one that pays for tracing and compiling.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import keras
import numpy as np

from clientapp.training import descend
from fedtab.encoding import Rows
from fedtab.networks.architectures import build
from fedtab.networks.blueprint import Blueprint
from fedtab.networks.learner import Learner
from fedtab.plan import Plan
from fedtab.rounds import Instruction

CLASSES = 10


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--columns", type=int, default=50)
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    x = rng.standard_normal((options.rows, options.columns), np.float32)
    rows = Rows(x, (x @ rng.standard_normal((options.columns, CLASSES))).argmax(1).astype("f4"))
    plan = Plan(model="mlp", hidden_layers=(128, 64), local_epochs=1, batch_size=32)
    blueprint = Blueprint("mlp", options.columns, CLASSES, plan.hidden_layers)
    learner = Learner(blueprint, plan.batch_size)
    instruction = Instruction(0, learner.initial_weights(0))
    model = build(blueprint)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))

    steps, rates = -(-options.rows // plan.batch_size), []
    for name, epoch in {
        "fedtab": lambda: descend(learner, plan, instruction, rows, rng),
        "model.fit": lambda: model.fit(rows.x, rows.y, batch_size=plan.batch_size, verbose=0),
    }.items():
        first, *later = (seconds(epoch) for _ in range(4))
        steady = statistics.median(later)
        rates.append(steps / steady)
        print(
            f"{name:10}{rates[-1]:9,.0f} steps/s   first epoch {first:.2f} s, then {steady:.2f} s"
        )
    print(f"{'ratio':10}{rates[0] / rates[1]:9.1f}")


if __name__ == "__main__":
    main()
