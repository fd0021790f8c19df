"""An earlier model's schema, with room for the columns, categories and classes that are new.

What the model knew keeps its order and its scaling, so its weights and its trees still fit.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from fedtab.data.profile import Profile
from fedtab.data.schema import Feature, Schema
from fedtab.errors import FedtabError, named_sites, quote
from fedtab.tables import key
from fedtab.tables.table import unpadded, zeros_matter
from serverapp.record import Novelties

_AFRESH = "or train a new model without init-from."


def require_columns(earlier: Schema, profiles: dict[str, Profile]) -> None:
    usable = {
        site: {key(column.name) for column in profile.columns if not column.is_identifier}
        for site, profile in profiles.items()
    }
    for feature in earlier.features:
        if lacking := [site for site in profiles if key(feature.name) not in usable[site]]:
            raise FedtabError(
                f"{named_sites(lacking)}: the earlier model needs column {quote(feature.name)}, "
                "which is absent, ignored or taken for an identifier. Add it (the cells may be "
                f"empty), declare its kind in the study, {_AFRESH}"
            )


def grown(earlier: Schema, fresh: Schema, may_grow: bool) -> tuple[Schema, Novelties]:
    """`fresh` is what the sites would agree on for a new model."""
    new = {key(feature.name): feature for feature in fresh.features}
    kept = [_merged(old, new.pop(key(old.name), old)) for old in earlier.features]
    added = _beyond(earlier.class_keys, fresh.class_keys)
    spelled = dict(zip(fresh.class_keys, fresh.classes, strict=True))
    novelties = Novelties(
        tuple(feature.name for feature in new.values()),
        {
            old.name: more
            for old, now in zip(earlier.features, kept, strict=True)
            if (more := now.categories[len(old.categories) :])
        },
        tuple(spelled[name] for name in added),
        may_grow,
    )
    if not may_grow:
        kept, new, added = list(earlier.features), {}, ()
    places = [p for f in new.values() for p in fresh.groups[f.name][: len(f.parts)]]
    edges = [*earlier.quantiles, *(fresh.quantiles[place] for place in places)]
    class_keys = earlier.class_keys + added
    counts = dict(zip(map(unpadded, fresh.class_keys), fresh.class_counts, strict=False))
    schema = replace(
        earlier,
        task="multiclass" if added else earlier.task,
        features=(*kept, *new.values()),
        global_mean=np.append(earlier.global_mean, fresh.global_mean[places]),
        global_std=np.append(earlier.global_std, fresh.global_std[places]),
        edges=np.concatenate([np.zeros(0), *edges]),
        edge_counts=tuple(map(len, edges)),
        classes=earlier.classes + tuple(spelled[name] for name in added),
        class_keys=class_keys,
        class_counts=tuple(counts.get(unpadded(k), 0) for k in class_keys) or fresh.class_counts,
        class_weights=(),
    )
    used = {key(name) for name in schema.groups}
    left_out = fresh.left_out | dict.fromkeys(novelties.columns, "the earlier model has no input")
    shares = dict(zip(fresh.input_names[fresh.numeric_width :], fresh.typical, strict=True))
    return replace(
        schema,
        left_out={name: why for name, why in left_out.items() if key(name) not in used},
        typical=tuple(shares.get(n, 0.0) for n in schema.input_names[schema.numeric_width :]),
    ), novelties


def _merged(old: Feature, new: Feature) -> Feature:
    if old.kind != new.kind:
        raise FedtabError(
            f"column {quote(old.name)} was a {old.kind} for the earlier model, but is a {new.kind} "
            f'now. Mend the files, declare `kind = "{old.kind}"` for it in the study, {_AFRESH}'
        )
    categories = old.categories + _beyond(old.categories, new.categories)
    return replace(old, categories=categories, indicator=old.indicator or new.indicator)


def _beyond(old: Collection[str], new: Collection[str]) -> tuple[str, ...]:
    """An export may have lost or gained leading zeros."""
    form = str if zeros_matter(old) or zeros_matter(new) else unpadded
    known = set(map(form, old))
    return tuple(name for name in new if form(name) not in known)
