"""Random kernels, each of which can also be run by NumPy. All their arithmetic is exact."""

import random

import numpy as np

import tilecast.language as tl

WIDTHS = (1, 2, 7, 24, 64, 96, 250, 256, 1000)
TABLE_ROWS = 9


class WithNumpy:
    where, maximum = staticmethod(np.where), staticmethod(np.maximum)

    def reduce(self, name, x, block):
        parts = np.split(x, range(block, x.shape[-1], block), -1)
        if name == "absmax":
            name, parts = "max", [abs(part) for part in parts]
        return np.concatenate([getattr(part, name)(-1, keepdims=True) for part in parts], -1)

    def back(self, reduced, block, width):
        return reduced.repeat(block, -1)[..., :width]

    def repeat(self, x, times):
        return x.repeat(times, -1)

    def tile(self, x, times):
        return np.tile(x, times)

    def swap_halves(self, x, width):
        return x[..., np.arange(x.shape[-1]) ^ (width // 2)]

    def concatenate(self, values):
        return np.concatenate(values, -1)

    def column_index(self, x):
        return np.arange(x.shape[-1]) + 0 * x

    def take_along_axis(self, x, columns):
        return np.take_along_axis(x, columns.astype(int), -1)

    def to(self, x, dtype):
        return x.astype(np.int32 if "int" in dtype else np.float32)


class WithTilecast:
    def __getattr__(self, name):
        return getattr(tl, name, None) or getattr(tl.Value, name)

    def reduce(self, name, x, block):
        return getattr(x, name)(-1, block=block)

    def back(self, reduced, block, width):
        return reduced


def _step(rng, lib, x, others):
    width = x.shape[-1]
    start = rng.choice([0, width // 2, rng.randrange(width)])
    stop = rng.choice([width, rng.randint(start + 1, width)])
    block = rng.choice([width, width, 2, 8, 32])
    other = rng.choice([each for each in others if each.shape[-1] in (1, width)])
    reduced = lambda: lib.reduce(rng.choice(["sum", "max", "min", "absmax", "argmax"]), x, block)  # noqa: E731
    times = rng.choice([2, 4]) if width <= 256 else 1
    run = rng.choice([each for each in (1, 2, 8, 32) if width % each == 0][-2:])
    steps = [
        lambda: x + other,
        lambda: other - 2 * x,
        lambda: lib.maximum(x, other),
        lambda: lib.where((x > other) | (x == 1), x, -other),
        lambda: x - lib.back(reduced(), block, width),
        lambda: x + lib.back(reduced(), block, width),
        reduced,
        lambda: x[..., start:stop],
        lambda: x[..., start :: rng.choice([2, 4])],
        lambda: lib.repeat(x, times),
        lambda: lib.tile(x, times),
        lambda: lib.swap_halves(x, run) if run > 1 else x,
        lambda: lib.concatenate([x[..., start:], -x[..., :stop]]),
        lambda: x + lib.column_index(x) % 5,
        lambda: lib.take_along_axis(x, lib.to(other[..., :1] + 0 * x[..., :1], "int32") % width),
        lambda: lib.to(x, "int32") // -3,
        lambda: x + x.sum(0),
    ]
    # Small whole numbers keep every sum exact.
    return rng.choice(steps)() if rng.random() < 0.8 else lib.to(x, "int32") % 7 - 3


def random_kernel(seed):
    """Gives a function of a library and the arguments, and those arguments."""
    numbers = np.random.default_rng(seed)
    rows, width = int(numbers.choice([1, 3, 6])), int(numbers.choice(WIDTHS))
    shapes = (rows, width), (rows, width), (width,), (rows,), (TABLE_ROWS, width)
    arguments = [numbers.integers(-4, 5, shape).astype(np.float32) for shape in shapes]
    arguments.append(numbers.permutation(TABLE_ROWS)[:rows].astype(np.int32))

    def function(lib, x, y, vector, column, table, ids):
        rng = random.Random(seed)
        values = [x + 0, y + 0, table[ids]]
        others = [vector, column[:, None]]
        for _ in range(rng.randint(2, 5)):
            values.append(_step(rng, lib, rng.choice(values[-2:]), values + others) + 0)
        value, place = values[-1], rng.choice(["x", "table", None, None])
        count = min(value.shape[-1], width)
        start = rng.choice([0, width - count])
        if place == "x":
            x[..., start : start + count] = value[..., :count]
        elif place == "table":
            table[ids, start : start + count] = value[..., :count]
        return value, rng.choice([values[-2], x + 0, values[-2].sum(0)])

    return function, arguments
