"""The files in tests/stored, and what the release that wrote them read from them."""

import json
from pathlib import Path

import numpy as np

STORED = Path(__file__).parents[1] / "stored" / "v1"


def expected(file):
    return json.loads((STORED / "expected.json").read_text())[file]


def pattern(*shape, seed=0):
    """FP32 values in (-1, 1) that BF16 holds exactly, and that no library's version changes."""
    index = np.arange(np.prod(shape), dtype=np.uint64) + np.uint64(seed * 7919 + 1)
    mixed = (index * index * np.uint64(2654435761) + index * np.uint64(40503)) % np.uint64(1000003)
    return ((mixed % np.uint64(254)).astype(np.float32) * 2 - 253).reshape(shape) / 256


def fingerprint(values):
    """The shape, the norm, and three sums in which every element has a weight of its own."""
    flat = np.asarray(values, np.float64).ravel()
    sums = [flat @ pattern(flat.size, seed=seed) for seed in (1, 2, 3)]
    return {"shape": list(values.shape), "sums": [np.linalg.norm(flat), *sums]}


def assert_fingerprint(values, stored, tolerance=1e-5):
    """`tolerance` is a share of the norm."""
    found = fingerprint(values)
    assert found["shape"] == stored["shape"]
    np.testing.assert_allclose(found["sums"], stored["sums"], 0, tolerance * stored["sums"][0])
