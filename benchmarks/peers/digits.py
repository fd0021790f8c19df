"""The benchmark's work as a Keras user writes it, shared by both peers."""

from pathlib import Path

import keras
import numpy as np
import pandas as pd

ROUNDS, EPOCHS, BATCH = 10, 10, 32


def build():
    layers = [keras.layers.Dense(width, activation="relu") for width in (128, 64)]
    model = keras.Sequential([keras.Input((64,)), *layers, keras.layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def site_rows(data, number):
    """Training and validation rows. Like fedtab, set 15% of the training rows aside."""
    table = pd.read_csv(Path(data, "client_data", f"client_{number}.csv"))
    table = table[table.pop("Split") == "train"]
    cut = round(0.85 * len(table))
    return _scaled(data, table[:cut]), _scaled(data, table[cut:])


def server_rows(data):
    return _scaled(data, pd.read_csv(Path(data, "server_data", "val.csv")))


def _scaled(data, table):
    mean, std = (np.load(Path(data, "server_data", f"{name}.npy")) for name in ("mean", "std"))
    x = (table.drop(columns="Label").to_numpy() - mean) / np.where(std > 0, std, 1)
    return x.astype("float32"), table["Label"].to_numpy()
