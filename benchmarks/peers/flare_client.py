"""A site for NVIDIA FLARE's in-process Client API."""

import sys
import time
from pathlib import Path

import digits
import numpy as np
import nvflare.client as flare


def set_flat(model, flat):
    shapes = [weights.shape for weights in model.get_weights()]
    parts = np.split(flat, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
    model.set_weights([part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)])


def get_flat(model):
    return np.concatenate([weights.ravel() for weights in model.get_weights()])


def main(data, out):
    flare.init()
    number = flare.get_site_name()[-1]
    train, validation = digits.site_rows(data, number)
    model = digits.build()
    while flare.is_running():
        received = flare.receive()
        with Path(out, f"times-{number}").open("a") as times:
            times.write(f"{time.time()}\n")
        set_flat(model, received.params["numpy_key"])
        accuracy = model.evaluate(*validation, verbose=0)[1]
        model.fit(*train, epochs=digits.EPOCHS, batch_size=digits.BATCH, verbose=0)
        meta = {"NUM_STEPS_CURRENT_ROUND": len(train[0])}
        params = {"numpy_key": get_flat(model)}
        flare.send(flare.FLModel(params=params, metrics={"accuracy": accuracy}, meta=meta))


if __name__ == "__main__":
    main(*sys.argv[1:])
