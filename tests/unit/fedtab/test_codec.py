import io
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from fedtab.base import codec
from fedtab.base.arrays import Blob, Doubles
from fedtab.errors import FedtabError
from fedtab.protocol.messages import Greeting, Receipt
from fedtab.protocol.transport import pack, unpack


@dataclass(frozen=True)
class Inner:
    global_mean: Doubles


@dataclass(frozen=True)
class Outer:
    count: int = 0
    share: float | None = None
    kind: Literal["a", "b"] = "a"
    raw: Blob = b""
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
        (Outer(count=1.5), "Outer.count is malformed.*integer"),
        (Outer(count=True), "Outer.count is malformed.*integer"),
        (Outer(kind="c"), "Outer.kind is malformed.*'a' or 'b'"),
        (Outer(names=("a", {"b"})), "Outer can't hold a set"),
        (Outer(inner={"cell": Inner([1.0])}), "Outer.inner is malformed.*array"),
        (Inner(np.array([{}])), "Inner.global_mean is malformed.*array of numbers"),
    ],
)
def test_an_unsupported_value_is_refused_by_key_where_it_is_sent(wrong, message):
    with pytest.raises(FedtabError, match=message) as refusal:
        codec.encode(wrong)
    assert "cell" not in str(refusal.value)


def test_a_pickle_is_never_loaded():
    buffer = io.BytesIO()
    np.save(buffer, np.array([{}]), allow_pickle=True)
    parts = codec.encode(Inner(np.zeros(1))) | {"global_mean": buffer.getvalue()}
    with pytest.raises(FedtabError, match="malformed"):
        codec.decode(Inner, parts)


def test_stored_values_survive_new_and_retired_fields():
    assert codec.from_plain(Outer, {"count": 2, "retired": 1}) == Outer(count=2)


@pytest.mark.parametrize("structure", [b"", b"[]", b'{"global_mean": "absent"}', b"{}", "text"])
def test_damaged_parts_are_refused(structure):
    with pytest.raises(FedtabError, match="Inner"):
        codec.decode(Inner, {"structure.json": structure})


def test_numbers_that_are_not_finite_come_back():
    assert unpack(Outer, pack(Outer(share=-np.inf))).share == -np.inf
    assert np.isnan(unpack(Outer, pack(Outer(share=np.nan))).share)
