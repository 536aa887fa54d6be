"""The custom ops: opcheck, torch.compile and export."""

import io
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch_support import assert_same_bytes, bytes_of, draw_routing, randn

import tilecast
import tilecast.language as tl
import tilecast.torch as tc
from tilecast import Format

INT8_BLOCKS = tc.Program((Path(__file__).parents[2] / "examples" / "int8_blocks.mlir").read_text())
COPY_SCALES = tc.Program("""
!scales = !tile.view<f8E8M0FNU>
func.func @copy(%from: !scales, %to: !scales)
    attributes {tile.domain = #tile.domain<tile = [1, 128]>} {
  %x = tile.load %from : !scales -> tensor<1x128xf8E8M0FNU>
  tile.store %x, %to : tensor<1x128xf8E8M0FNU> -> !scales
  return
}
""")


def quantizers(x, state):
    """Between them, these functions call every op, with kernels that other tests use too."""
    residual, gamma, history, scales, kept = state
    rows = x.shape[0]
    written = {"residual_output": residual, "rsigma": x.new_empty(rows, dtype=torch.float32)}
    normed = tc.quantize(
        x, "fp8-group", residual=residual, norm="rms", gamma=gamma, norm_epsilon=0.5, **written
    )
    groups = tc.quantize(x, Format("fp8-group", scale_layout="column-major"))
    fp4 = tc.quantize(x, "nvfp4", amax=tc.compute_amax(x, "nvfp4"))
    delayed = tc.quantize(x, "fp8-tensor", scale=scales, amax_output=history[0])
    tc.update_scales(history, scales)
    converted = tc.quantize(x, "fp8-group").with_scale_layout("column-major")
    mx = tc.quantize(x, "mxfp4", amax_output=history[0])
    tc.quantize(x * 2, "mxfp4", out=kept)
    return normed, groups, groups.dequantize(), fp4, fp4.dequantize(), delayed, converted, mx


def quantizer_arguments(rows, device):
    state = (
        randn(rows, 256, device=device, seed=1),
        randn(256, device=device),
        torch.zeros(4, 1, device=device),
        torch.ones(1, device=device),
        tc.quantize(randn(rows, 256, device=device), "mxfp4"),
    )
    return randn(rows, 256, device=device), state


def in_place(x, outputs):
    codes, scales, int8_codes, int8_scales, mx_scales, copied = outputs
    tc.sgl_per_token_group_quant_fp8(x, codes, scales, 128, 1e-10, -448.0, 448.0)
    INT8_BLOCKS([x], [int8_codes, int8_scales])
    COPY_SCALES([mx_scales], [copied])
    return (scales + 1,)


def in_place_arguments(rows, device):
    shapes = (256, torch.float8_e4m3fn), (2, torch.float32), (256, torch.int8), (8, torch.float16)
    outputs = tuple(torch.zeros(rows, width, device=device).to(dtype) for width, dtype in shapes)
    x = randn(rows, 256, device=device)
    return x, (*outputs, tc.quantize(x, "mxfp8").scale_inv, tc.quantize(x * 8, "mxfp8").scale_inv)


def products(x, operands):
    ids, shares, counts, weights, bias, fc1, fc2, total, kept, mixed = operands
    tc.gemm(x, weights[0], bias=bias, out=total, accumulate=True)
    tc.gemm(x, weights[0], activation="gelu-exact", format="mxfp6", out=kept)
    tc.moe(x, ids, shares, fc1, fc2, moe_tile_size=8, out=mixed)
    return (
        tc.gemm(x, weights[0], bias=bias),
        tc.grouped_gemm(x, weights, counts),
        tc.gemm(x, tc.quantize(weights[0], "mxfp6")),
        tc.moe(x, ids, shares, fc1, fc2, moe_tile_size=8),
        tc.moe_from_logits(x, x[:, :4], 2, fc1, fc2, moe_tile_size=8),
        *tc.top_k(x, 3, scoring="sigmoid"),
    )


def product_arguments(rows, device):
    operands = (
        *draw_routing(rows, 4, device),
        torch.tensor([3, 0, 1, rows - 5], device=device),
        randn(4, 128, 256, device=device),
        randn(128, device=device),
        tc.quantize(randn(4, 256, 256, device=device) / 16, "fp8-block"),
        tc.quantize(randn(4, 256, 128, device=device) / 16, "fp8-block"),
        randn(rows, 128, device=device),
        tc.quantize(randn(rows, 128, device=device), "mxfp6"),
        randn(rows, 256, device=device, seed=1),
    )
    return randn(rows, 256, device=device), operands


@tilecast.kernel
def add_and_quantize(x, residual):
    residual[...] += x
    return tl.quantize(residual, "mxfp4")


SCALE = tilecast.kernel(lambda x, factor, shift: x * factor + shift)


def kernels(x, residual):
    return (add_and_quantize(SCALE(x, 0.5, 3), residual),)


def kernel_arguments(rows, device):
    return randn(rows, 256, device=device), randn(rows, 256, device=device, seed=1)


WITH_PEAKS = tilecast.epilogue(lambda x, shift, factor: (x * factor + shift, x.max(-1, block=16)))
SHIFTED = tilecast.epilogue(lambda x, shift: x + shift)


def epilogues(x, operands):
    ids, shares, counts, weights, bias, _, fc2, *_ = operands
    fc1 = tc.quantize(weights, "fp8-block")
    return (
        *tc.gemm(x, weights[0], epilogue=WITH_PEAKS(bias, 0.5), format="mxfp8"),
        tc.grouped_gemm(x, weights, counts, epilogue=SHIFTED(bias)),
        tc.moe(x, ids, shares, fc1, fc2, moe_tile_size=8, activation=SHIFTED(shift=bias)),
    )


CASES = [
    (epilogues, product_arguments),
    (kernels, kernel_arguments),
    (quantizers, quantizer_arguments),
    (in_place, in_place_arguments),
    (products, product_arguments),
]
each_case = pytest.mark.parametrize(
    ("function", "arguments"), CASES, ids=[function.__name__ for function, _ in CASES]
)


@each_case
@torch._dynamo.config.patch(error_on_recompile=True)
def test_compiles_whole_and_once_for_any_rows(device, function, arguments):
    # Inductor would take a minute on the CPU, to compile C++ that is not ours.
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(function, backend=backend, fullgraph=True, dynamic=True)
    for rows in (11, 7, 14):
        ours, eager = arguments(rows, device), arguments(rows, device)
        assert_same_bytes(compiled(*ours), function(*eager))
        assert_same_bytes(ours, eager)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "tilecast":
            self.calls.setdefault(op, args)
        return op(*args, **kwargs or {})


@pytest.fixture(scope="module")
def calls(device):
    inputs = [(function, arguments(11, device)) for function, arguments in CASES]
    x, weights = randn(64, 256, device=device), randn(4, 128, 256, device=device)
    with Recorder() as recorder:
        # One full tile, since the kernel may write anything to the padding of others.
        tc.grouped_gemm(x, weights, torch.tensor([0, 64, 0, 0], device=device))
        routing = tc.route(torch.ones(64, 1, dtype=torch.int32, device=device), 4)
        padded = x.new_zeros(len(routing.route_map), 128)
        tc.grouped_gemm(x, weights, routing, gather=True, out=padded, accumulate=True)
        for function, arguments in inputs:
            function(*arguments)
        tc.weight_gradient(x, x, out=tc.weight_gradient(x, x), accumulate=True)
        torch.ops.tilecast.quantize_matrices(weights, "fp8-block columnwise=True")
        tc.repack(tc.quantize(weights, Format("int4", zero_point=True))).in_standard_order()
        torch.ops.tilecast.no_gradient([x * 0], [3, 2], torch.float32, "gemm")
    return recorder.calls


def zeroing(allocate):
    def allocate_zeros(*arguments, **options):
        made = allocate(*arguments, **options)
        if tc._ops.is_eager(made):
            made.untyped_storage().fill_(0)
        return made

    return allocate_zeros


@pytest.mark.parametrize("name", [name for name in torch.ops.tilecast if name != "name"])
def test_opcheck(calls, name, monkeypatch):
    # PyTorch looks for undeclared writes with allclose(), which it lacks for FP8 and FP4.
    monkeypatch.setattr(torch, "allclose", lambda a, b, **_: torch.equal(bytes_of(a), bytes_of(b)))
    # It also compares two runs, so padding that holds anything must hold the same in both.
    monkeypatch.setattr(tc._work, "plans", tc._work.new_plans())
    monkeypatch.setattr(tc._work, "_empty_on_current_gpu", None)
    for method in ("new_empty", "new_empty_strided"):
        monkeypatch.setattr(torch.Tensor, method, zeroing(getattr(torch.Tensor, method)))
    monkeypatch.setattr(torch, "empty_strided", zeroing(torch.empty_strided))
    op = getattr(torch.ops.tilecast, name).default
    torch.library.opcheck(op, calls[op])


def test_meta_tensors_give_shapes():
    q = tc.quantize(torch.empty(5, 256, device="meta", dtype=torch.bfloat16), "nvfp4")
    assert (q.data.shape, q.scale_inv.shape, q.device.type) == ((5, 128), (5, 16), "meta")


def test_exports_with_dynamic_rows_and_quantized_arguments(device):
    class Model(torch.nn.Module):
        def forward(self, x, bias):
            return tc.quantize(x + bias.dequantize(), "fp8-group")

    x, bias = randn(8, 256, device=device), tc.quantize(randn(1, 256, device=device), "fp8-group")
    shapes = torch.export.ShapesCollection()
    shapes[x] = {0: torch.export.Dim("rows")}
    file = io.BytesIO()
    torch.export.save(torch.export.export(Model(), (x, bias), dynamic_shapes=shapes), file)
    file.seek(0)
    x = randn(13, 256, device=device)
    assert_same_bytes(torch.export.load(file).module()(x, bias), Model()(x, bias))
