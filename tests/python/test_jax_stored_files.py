"""The quantized arrays that the first release saved."""

import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from jax_support import wide
from stored_support import STORED, assert_fingerprint, expected

import tilecast


@pytest.fixture(scope="module")
def arrays():
    return pickle.loads((STORED / "arrays.pickle").read_bytes())


@pytest.mark.parametrize("name", expected("arrays.pickle"))
def test_a_saved_array_has_its_values(arrays, name):
    q, stored = arrays[name], expected("arrays.pickle")[name]
    assert q.format == eval(stored["format"], vars(tilecast).copy())
    assert np.dtype(q.dtype).name == stored["dtype"]
    for direction in stored.keys() & {"rowwise", "columnwise"}:
        values = q.dequantize(jnp.float32, columnwise=direction == "columnwise")
        assert_fingerprint(wide(values), stored[direction])
