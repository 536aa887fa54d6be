"""The rows of the README's table, each a range over several cases."""

from collections.abc import Iterable
from fnmatch import fnmatch

from redraw.manual_tables import Rows
from redraw.results import LARGE_ROWS, Results

ROWWISE = ("group*", "row", "1x128", "128x128", "??fp?", "??fp?-swizzled", "delayed", "current")


def span(values: Iterable[float], form: str) -> str:
    ordered = sorted(values)
    least, most = format(ordered[0], form), format(ordered[-1], form)
    return least if least == most else f"{least} to {most}"


def headlines(results: Results) -> Rows:
    def share(*patterns: str) -> str:
        shares = (
            100 * record["share_of_copy_rate"]
            for (name, rows), record in results.jobs.items()
            if rows == LARGE_ROWS and any(fnmatch(name, each) for each in patterns)
        )
        return f"{span(shares, '.0f')}% of the copy rate"

    def cases(pattern: str, *, decoding: bool = False) -> list[str]:
        names = (name for name in results.products if fnmatch(name, pattern))
        return [name for name in names if ("-4096" not in name) == decoding]

    def speeds(names: list[str], peer: str) -> list[float]:
        return [results.products[name]["speed"][peer] for name in names]

    def rate(names: list[str], peer: str) -> str:
        teraflops = span((results.products[name]["tflops"] for name in names), ".0f")
        return f"{teraflops} TFLOPS, {span(speeds(names, peer), '.2f')} times"

    yield ["Quantize to rowwise FP8, MXFP8, MXFP4 or NVFP4", share(*ROWWISE)]
    yield ["SwiGLU, or a residual and RMSNorm, into FP8", share("swiglu-*", "add-rmsnorm-*")]
    yield ["Both directions from one read", share("*-both")]
    yield ["Dequantize", share("dequantize-*")]
    yield ["Dense FP8 GEMM, 4096 rows", f"{rate(cases('dense-*-fp8'), 'cuBLASLt')} cuBLASLt"]
    large = rate(cases("large-*-fp8"), "PyTorch FP8")
    yield ["32 FP8 experts, 4096 tokens", f"{large} PyTorch's FP8 grouped GEMM"]
    reading = (100 * x for x in speeds(cases("*-fc?-*-fp8", decoding=True), "copy rate"))
    yield ["FP8 experts, 4 to 64 tokens", f"{span(reading, '.0f')}% of the copy rate"]
    prefill = span(speeds(cases("*-??fp4"), "PyTorch BF16"), ".2f")
    yield ["4-bit experts, 4096 tokens", f"{prefill} times PyTorch's BF16 grouped GEMM"]
    decoding = span(speeds(cases("*-??fp4", decoding=True), "tilecast FP8"), ".1f")
    yield ["4-bit experts, 4 to 64 tokens", f"{decoding} times as fast as in FP8"]
    layer = span((record["speed"] for record in results.layers.values()), ".2f")
    yield ["An FP8 MoE layer, 4 to 4096 tokens", f"{layer} times `torch.compile`"]
