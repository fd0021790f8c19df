"""Training steps per second on a large table: a site's loop against default `model.fit`.

    python benchmarks/steps.py [--rows 100000] [--columns 50]

Both train the same 128-64 network with Adam for one epoch at batch size 32, shuffling included.
Each has a new process, so that `model.fit` keeps TensorFlow's default threads. A figure is the
median of three epochs, after one that pays for tracing and compiling.
"""

import argparse
import statistics
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import keras
import numpy as np

from clientapp.training import descend
from fedtab.data.inputs import Rows
from fedtab.networks.blueprint import Blueprint
from fedtab.networks.learner import Learner, build
from fedtab.protocol.plan import Plan
from fedtab.protocol.rounds import Instruction

CLASSES = 10
PLAN = Plan(model="mlp", hidden_layers=(128, 64), local_epochs=1, batch_size=32)
Epoch = Callable[[], object]


def site_loop(blueprint: Blueprint, rows: Rows) -> Epoch:
    learner = Learner(blueprint, PLAN.batch_size)
    instruction = Instruction(0, learner.initial_weights(0))
    return lambda: descend(learner, PLAN, instruction, rows, np.random.default_rng(0))


def model_fit(blueprint: Blueprint, rows: Rows) -> Epoch:
    model = build(blueprint)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return lambda: model.fit(rows.x, rows.y, batch_size=PLAN.batch_size, verbose=0)


def time_epochs(
    trainer: Callable[[Blueprint, Rows], Epoch], count: int, columns: int
) -> list[float]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((count, columns), np.float32)
    y = (x @ rng.standard_normal((columns, CLASSES))).argmax(axis=1).astype(np.float32)
    epoch = trainer(Blueprint("mlp", columns, CLASSES, PLAN.hidden_layers), Rows(x, y))
    return timeit.repeat(epoch, number=1, repeat=4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--columns", type=int, default=50)
    options = parser.parse_args()
    steps, rates = -(-options.rows // PLAN.batch_size), []
    for name, trainer in {"fedtab": site_loop, "model.fit": model_fit}.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            first, *later = pool.submit(
                time_epochs, trainer, options.rows, options.columns
            ).result()
        steady = statistics.median(later)
        rates.append(steps / steady)
        print(f"{name:10}{rates[-1]:9,.0f} steps/s  first epoch {first:.2f} s, then {steady:.2f} s")
    print(f"{'ratio':10}{rates[0] / rates[1]:9.1f}")


if __name__ == "__main__":
    main()
