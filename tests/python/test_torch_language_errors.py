"""A kernel's errors show the author's line, and its text can be read and exported."""

import inspect
import operator

import pytest
import torch

import tilecast
import tilecast.language as tl
from tilecast import InvalidArgumentError, _native
from tilecast.language._arguments import Array
from tilecast.language._tracing import Scalar, trace_slot
from tilecast.torch._buffers import plain

OUTSIDE = torch.ones(64)
MISTAKES = [
    ("cannot branch on a traced value. Use where", lambda x, ids: x if x.sum(-1) > 0 else -x),
    ("cannot branch", lambda x, ids: max(x, 0)),
    ("annotate a number's parameter as a Constant", lambda x, ids: x.repeat(x.shape[0])),
    ("4 and 64 columns", lambda x, ids: x * ids),
    ("32 and 64 columns do not broadcast", lambda x, ids: x * x[:, ::2]),
    (r"shape \[rows\] meets one with columns", lambda x, ids: x * x[:, 0]),
    ("pass tensors to the kernel as arguments", lambda x, ids: x * OUTSIDE),
    ("rows can be indexed only", lambda x, ids: x[0]),
    ("at least one of the 64 columns", lambda x, ids: x[:, 64]),
    ("rising order", lambda x, ids: x[:, ::-1]),
    ("one integer for each row", lambda x, ids: x[x.sum(-1)]),
    ("Apply it to the argument", lambda x, ids: x * (ids + 1)[:, None]),
    ("axis is 0, but must be -1", lambda x, ids: x.max(0)),
    ("bitwise operators take integers", lambda x, ids: x & 1),
    ("does not fit the 32 bits", lambda x, ids: ids[:, None] + 2**40),
    ("with their sign", lambda x, ids: ids[:, None] < 2**31),
    ("with their sign", lambda x, ids: ids[:, None] % 3_000_000_000),
    ("with their sign", lambda x, ids: tl.minimum(ids[:, None], 2**31)),
    ("is a single row", lambda x, ids: ids.sum(0)),
    (r"Say `x\[...\] \+= y` to write it", lambda x, ids: operator.isub(x, 1)),
    ("no attribute 'float'. docs/kernels.md", lambda x, ids: x.float()),
    ("keyword argument 'keepdim'", lambda x, ids: x.sum(-1, keepdim=True)),
    ("must be Tensor", lambda x, ids: torch.exp(x)),
    ("beside many rows", lambda x, ids: (x, tl.quantize(x.sum(0), "mxfp8"))),
    ("an output of one row", lambda x, ids: (x, x.sum(0)[..., ::2])),
    ("float64, but must be one of", lambda x, ids: x.to(torch.float64)),
    ("widths add up to 60", lambda x, ids: x.split([30, 30])),
    ("even and divide", lambda x, ids: tl.swap_halves(x, 48)),
    ("only an argument can be written", lambda x, ids: (x + 1).__setitem__(..., 0)),
    ("cannot be written to 64 columns", lambda x, ids: x.__setitem__(..., x[:, :2])),
    ("was written on line", lambda x, ids: (x.__setitem__(ids, 0), x + 1)),
    ("stored in pairs", lambda x, ids: x[:, :3].to("e2m1")),
    ("format is 'fp7'", lambda x, ids: tl.quantize(x, "fp7")),
    ("no options", lambda x, ids: tl.quantize(x, tilecast.Format("mxfp8", floor_scales=True))),
    ("columns only in", lambda x, ids: tl.quantize(x, tilecast.Format("nvfp4", columnwise=True))),
    ("always gated", lambda x, ids: tl.activate("situ", x)),
    ("silu has no alpha", lambda x, ids: tl.activate("silu", x, alpha=2)),
    ("k is 65", lambda x, ids: tl.top_k(x, 65)),
    ("over the limit of 200", lambda x, ids: sum(x for _ in range(5000))),
    ("more than 6 launches", lambda x, ids: [x[:, : 2 + n] + 1 for n in range(7)]),
    ("returns a float", lambda x, ids: 1.0),
    ("neither returns a value nor changes", lambda x, ids: None),
]


def arguments(device):
    return torch.ones(4, 64, device=device), torch.arange(4, device=device)


@pytest.mark.parametrize(("reason", "function"), MISTAKES, ids=[m[0] for m in MISTAKES])
def test_a_mistake_shows_its_line(reason, function, device):
    (source,), line = inspect.getsourcelines(function)
    with pytest.raises(InvalidArgumentError, match=reason) as caught:
        tilecast.kernel(function)(*arguments(device))
    assert str(caught.value).startswith(f"{__file__}:{line}: ")
    assert str(caught.value).endswith(source.strip())


def test_an_error_of_the_library_shows_the_line_in_a_helper(device):
    def helper(x):
        return x - x.sum(-1, block=3) - x.sum(-1, block=8)

    @tilecast.kernel
    def kernel(x):
        return x[:, :2] + 1, helper(x)

    with pytest.raises(
        InvalidArgumentError, match=r"test_torch_language_errors.py:\d+: "
    ) as caught:
        kernel(torch.ones(2, 96, device=device))
    assert "block=3" in str(caught.value) and "column " not in str(caught.value)


@tilecast.kernel
def add(x, y, count: int = 1):
    x[...] += y * count


@pytest.mark.parametrize(
    ("reason", "change"),
    [
        (r"y has \[2\] rows, but x has \[4\]", lambda x: (x, x[:2].clone())),
        (r"y has \[2, 2\] rows, but x has \[4\]", lambda x: (x, x.clone().view(2, 2, 64))),
        ("y is float64", lambda x: (x, x.double())),
        ("needs at least one column", lambda x: (x[:, :0], x[:, :0])),
        ("rows must be dense", lambda x: (x[:, ::2], x[:, :32].clone())),
        (r"\d: [xy] overlaps [xy]\n    def add", lambda x: (x[1:], x[:-1])),
        ("integers have 32 bits", lambda x: (x, x.clone(), 2**31)),
        ("must be a tensor or be hashable", lambda x: (x, [1])),
        ("needs a tensor of PyTorch", lambda x: (1, 2)),
    ],
)
def test_wrong_arguments_change_nothing(reason, change, device):
    x = torch.ones(4, 64, device=device)
    with pytest.raises(InvalidArgumentError, match=reason):
        add(*change(x))
    assert (x == 1).all()


def test_unused_and_repeated_work_is_left_out():
    @tilecast.kernel
    def wasteful(x, unused):
        tl.sin(unused)
        return tl.tanh(x) + tl.tanh(x)

    text = wasteful.ir(*torch.ones(2, 3, 8))
    assert text.count("math.tanh") == 1 and "unused" not in text and "math.sin" not in text


def test_a_kernel_prints_its_stages_and_times_itself(device):
    @tilecast.kernel
    def größe(x, é):
        return x * é, x[:, :8] + 1

    x = torch.ones(4, 64, device=device)
    assert größe.cuda(x, 2.0).count("__global__") == größe.ptx(x, 2.0).count(".entry") == 2
    timing = größe.time(x, 2.0)
    assert timing.bytes == 4 * 4 * (64 + 64 + 8) and timing.share_of_copy_rate > 0


def test_the_exported_text_is_launched_as_its_comment_says():
    x, y = torch.ones(2, 4, 8)
    text = add.export(x, y, 3)
    assert text.splitlines()[:4] == [
        "// Launch over ROWS rows, at width 8, with these in order:",
        "//   tensor x: fp32 [ROWS, 8], written",
        "//   tensor y: fp32 [ROWS, 8], read",
        "//   scalar count: i32",
    ]
    views = [plain("view", each) for each in (x, y)]
    _native.Program(text).launch(-2, 4, 8, views, [3.0], 0)
    assert (x == 4).all()


def test_a_slot_is_one_section_with_marked_views():
    given = {
        "acc": Array("fp32", (2, 64), supplied=True, mark="tile.accumulator"),
        "factor": Scalar("f32"),
    }
    traced = trace_slot(lambda acc, factor: tl.swap_pairs(acc) * factor, given)
    assert "%acc: !tile.view<f32> {tile.accumulator}" in traced.text
    assert "%result: !tile.view<f32> {tile.result}" in traced.text
    assert len(traced.places) == traced.text.count("\n")
    with pytest.raises(InvalidArgumentError, match="a launch of its own"):
        trace_slot(lambda acc, factor: acc - acc.sum(0), given)
