import io
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.typing import NDArray

from fedtab.base import codec
from fedtab.errors import FedtabError
from fedtab.protocol.messages import Greeting, Receipt, pack, unpack


@dataclass(frozen=True)
class Inner:
    global_mean: NDArray[np.float64]


@dataclass(frozen=True)
class Outer:
    count: int = 0
    share: float | None = None
    kind: Literal["a", "b"] = "a"
    raw: bytes = b""
    names: tuple[str, ...] = ()
    inner: dict[str, Inner] = field(default_factory=dict)


@given(
    st.builds(Outer, st.integers(), st.none() | st.floats(allow_nan=False), raw=st.binary()),
    st.lists(st.text()),
    st.dictionaries(st.text(), arrays(st.sampled_from(["f4", "f8", "i8", "?"]), array_shapes())),
)
def test_values_come_back_exactly(outer, names, tables):
    outer = replace(outer, names=tuple(names))
    inner = {name: Inner(array) for name, array in tables.items()}
    back = codec.decode(Outer, codec.encode(replace(outer, inner=inner)))
    assert replace(back, inner={}) == outer
    assert list(back.inner) == list(tables)
    for name, array in tables.items():
        np.testing.assert_array_equal(back.inner[name].global_mean, array, strict=True)


def test_an_array_travels_as_npy_bytes_under_its_name():
    (record,) = pack(Inner(np.array([1e9 + 0.25]))).config_records.values()
    assert np.load(io.BytesIO(record["global_mean"]), allow_pickle=False) == [1e9 + 0.25]


def test_numpy_scalars_which_flower_refuses_are_taken():
    assert unpack(Outer, pack(Outer(np.int64(3), np.float32(0.5)))) == Outer(3, 0.5)


def test_several_values_share_one_record():
    content = pack(Greeting("x"), Receipt(1.5, 2, "f"))
    assert len(content) == 1
    assert unpack(Greeting, content) == Greeting("x")
    assert unpack(Receipt, content, 1) == Receipt(1.5, 2, "f")


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (Outer(count=1.5), "Outer.count must be int, not float"),
        (Outer(count=True), "Outer.count must be int, not bool"),
        (Outer(kind="c"), "Outer.kind must be one of"),
        (Outer(names=("a", {"b"})), r"Outer.names\[1\] must be str, not set"),
        (Outer(inner={"cell": Inner([1.0])}), r"Outer.inner\[0\].global_mean must be an array"),
        (Inner(np.array([{}])), "Inner.global_mean must be an array of numbers"),
    ],
)
def test_an_unsupported_value_is_refused_by_key_where_it_is_sent(wrong, message):
    with pytest.raises(FedtabError, match=message):
        codec.encode(wrong)


def test_a_pickle_is_never_loaded():
    buffer = io.BytesIO()
    np.save(buffer, np.array([{}]), allow_pickle=True)
    parts = codec.encode(Inner(np.zeros(1))) | {"global_mean": buffer.getvalue()}
    with pytest.raises(FedtabError, match="damaged"):
        codec.decode(Inner, parts)


def test_stored_values_survive_new_and_retired_fields():
    assert codec.from_plain(Outer, {"count": 2, "retired": 1}) == Outer(count=2)
