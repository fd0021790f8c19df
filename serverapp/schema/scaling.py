"""The coordinator's own `mean.npy` and `std.npy`, which take the place of the federated ones."""

from collections import Counter
from pathlib import Path

import numpy as np

from fedtab.base.arrays import Doubles
from fedtab.data.profile import Profile
from fedtab.data.schema import Feature
from fedtab.errors import FedtabError, quote, quote_some
from fedtab.tables import key
from serverapp.events import Note, Warned

_WAY_OUT = "or remove mean.npy and std.npy to use the sites' own statistics."


def given_scaling(
    folder: Path,
    profiles: dict[str, Profile],
    features: tuple[Feature, ...],
    mean: Doubles,
    std: Doubles,
) -> tuple[Doubles, Doubles, list[Note]] | None:
    """Put the files' values in place of `mean` and `std`, with lines for the log."""
    paths = [folder / "mean.npy", folder / "std.npy"]
    if not any(path.exists() for path in paths):
        return None
    given_mean, given_std = map(_load, paths)
    order = _order(profiles, features, len(given_mean), len(given_std))
    if (given_std < 0).any():
        raise FedtabError(f"std.npy holds a negative number. Correct it, {_WAY_OUT}")
    new_mean, new_std, far = mean.copy(), std.copy(), []
    inputs = [feature for feature in features for _ in feature.parts]
    for place, feature in enumerate(inputs):
        if feature.kind == "number":
            index = order[key(feature.name)]
            new_mean[place], new_std[place] = given_mean[index], given_std[index]
            # A constant column's std was 0, or noise, or a tiny number added to avoid that.
            if given_std[index] <= 1e-6 * std[place]:
                new_std[place] = 1
            if abs(new_mean[place] - mean[place]) > 3 * std[place]:
                far.append(feature.name)
    log = [
        Note("Numbers are scaled by mean.npy and std.npy, in place of the federated statistics.")
    ]
    if far:
        advice = "Check that it has the order of the files' columns."
        log.append(Warned(f"mean.npy is far from the sites' mean of {quote_some(far)}. {advice}"))
    return new_mean, new_std, log


def _load(path: Path) -> Doubles:
    try:
        with path.open("rb") as stream:
            array = np.lib.format.read_array(stream, allow_pickle=False)
    except FileNotFoundError:
        raise FedtabError(f"{path.name} is missing from server_data. Add it, {_WAY_OUT}") from None
    except (OSError, ValueError, MemoryError) as error:
        raise FedtabError(
            f"{path.name} isn't an array of numbers. Write it with numpy.save, {_WAY_OUT}"
        ) from error
    if array.dtype.kind not in "iuf" or array.squeeze().ndim > 1 or not np.isfinite(array).all():
        raise FedtabError(f"{path.name} must hold one row of finite numbers. Fix it, {_WAY_OUT}")
    return array.astype(np.float64).ravel()


def _order(
    profiles: dict[str, Profile], features: tuple[Feature, ...], *lengths: int
) -> dict[str, int]:
    """Find which columns the arrays cover: all of a file's, its numbers, or the numbers in use."""
    headers = Counter(tuple(map(key, profile.header)) for profile in profiles.values())
    header = headers.most_common(1)[0][0]
    numeric = {key(c.name) for p in profiles.values() for c in p.columns if c.kind == "number"}
    used = {key(feature.name) for feature in features if feature.kind == "number"}
    for covered in (set(header), numeric | used, used):
        names = [name for name in header if name in covered]
        if set(lengths) == {len(names)}:
            return {name: index for index, name in enumerate(names)}
    label = next(iter(profiles.values())).label.name
    raise FedtabError(
        f"mean.npy has {lengths[0]} values and std.npy {lengths[1]}, but the tables have "
        f'{len(header)} columns besides {quote(label)} and "Split". Give one value per column, '
        f"in the files' order, {_WAY_OUT}"
    )
