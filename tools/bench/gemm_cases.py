"""The GEMMs that are timed."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass, replace

TOP_K = 8
# Up to here, reading the weights takes the time.
DECODING_TOKENS = 64
CUBLASLT = "cuBLASLt"
TORCH_FP8 = "PyTorch FP8"
TORCH_BF16 = "PyTorch BF16"
OWN_FP8 = "tilecast FP8"
COPY_RATE = "copy rate"


class Scaling(enum.Enum):
    BF16 = "bf16"
    DEEPSEEK = "fp8"
    TENSOR = "tensor"
    ROW = "row"
    MXFP8 = "mxfp8"
    MXFP4 = "mxfp4"
    NVFP4 = "nvfp4"

    @property
    def is_micro(self) -> bool:
        """Whether each 16 or 32 elements have a one-byte scale."""
        return self in (Scaling.MXFP8, Scaling.MXFP4, Scaling.NVFP4)


@dataclass(frozen=True)
class Case:
    name: str
    tokens: int
    n: int
    k: int
    scaling: Scaling
    # Both are 0 in a dense product.
    experts: int = 0
    tile_size: int = 0
    # Gathers its rows and applies SwiGLU: gpt-oss's with MX or NVFP4, and else one that quantizes.
    fused: bool = False
    top_k: int = TOP_K
    # With MX or NVFP4: the activations are in that format too, not in BF16.
    quantized_activations: bool = False
    # With MX or NVFP4: scales are row-major, not swizzled 128x4.
    linear_scales: bool = False
    # Both sides leave all sums to the tensor cores.
    fast: bool = False

    @property
    def requantizes(self) -> bool:
        return self.fused and not self.scaling.is_micro

    @property
    def label(self) -> str:
        return f"{self.name}/{self.tile_size}" if self.experts else self.name

    @property
    def rows(self) -> int:
        """Without padding."""
        return self.tokens * self.top_k if self.experts else self.tokens

    @property
    def width(self) -> int:
        """Of the output."""
        return self.n // 2 if self.fused else self.n

    def tiny(self) -> "Case":
        """A product of the same kind that the emulator runs in a moment."""
        most_grouped = DECODING_TOKENS + 1 if self.scaling.is_micro else 24
        tokens = min(self.tokens, most_grouped if self.experts else 136)
        n, k = (320, 288) if self.k % 128 else (256, 512)
        return replace(self, tokens=tokens, n=n, k=k, experts=min(self.experts, 10))


def _dense_cases() -> Iterator[Case]:
    prefill = (4096, 7168, 16384), (4096, 4096, 7168), (4096, 7168, 2048)
    for m, n, k in (
        *prefill,
        (512, 4096, 7168),
        (256, 7168, 2048),
        (64, 7168, 16384),
        (16, 4096, 7168),
    ):
        yield Case(f"dense-{m}x{n}x{k}-fp8", m, n, k, Scaling.DEEPSEEK)
    for scaling in (Scaling.BF16, Scaling.TENSOR, Scaling.ROW):
        yield Case(f"dense-4096x4096x7168-{scaling.value}", 4096, 4096, 7168, scaling)
    for m in (128, 512, 1024, 4096):
        yield Case(f"dense-{m}x4096x7168-tensor-fast", m, 4096, 7168, Scaling.TENSOR, fast=True)


# Experts, hidden size and intermediate size: a share of DeepSeek-V3's, and Qwen3-30B-A3B's.
MODELS = {"large": (32, 7168, 2048), "small": (128, 2048, 768)}
# gpt-oss-120b's, likewise, and its top-k.
_GPT_OSS = (128, 2880, 2880)
_GPT_OSS_TOP_K = 4


def _layer(model: str, layer: str, tokens: int, scaling: Scaling) -> Case:
    sizes, top_k = (_GPT_OSS, _GPT_OSS_TOP_K) if model == "oss" else (MODELS[model], TOP_K)
    experts, hidden, intermediate = sizes
    n, k = (2 * intermediate, hidden) if layer == "fc1" else (hidden, intermediate)
    rows = tokens * top_k / experts
    if scaling not in (Scaling.BF16, Scaling.DEEPSEEK):
        # As the layer chooses it: a second tile expands an expert's weights again.
        rows += 2 * rows**0.5
    tile_size = next((size for size in (8, 16, 32, 64) if size >= rows), 128)
    name = f"{model}-{layer}-{tokens}-{scaling.value}"
    return Case(name, tokens, n, k, scaling, experts, tile_size, top_k=top_k)


def _grouped_cases(model: str, layer: str, tokens: int) -> Iterator[Case]:
    stem = f"{model}-{layer}-{tokens}"
    plain = _layer(model, layer, tokens, Scaling.DEEPSEEK)
    yield plain
    if tokens == 16:
        return
    if layer == "fc1":
        yield replace(plain, name=f"{stem}-fused", fused=True)
    yield replace(plain, name=f"{stem}-bf16", scaling=Scaling.BF16)


def _micro_cases(model: str, layer: str, tokens: int) -> Iterator[Case]:
    mxfp4 = _layer(model, layer, tokens, Scaling.MXFP4)
    yield mxfp4
    yield _layer(model, layer, tokens, Scaling.NVFP4)
    if layer != "fc1":
        return
    if model != "small":
        yield replace(mxfp4, name=f"{mxfp4.name}-linear", linear_scales=True)
    if model == "oss":
        yield replace(mxfp4, name=f"{mxfp4.name}-fused", fused=True)
    if model == "large" and tokens >= 64:
        for scaling in (Scaling.MXFP8, Scaling.NVFP4):
            case = _layer(model, layer, tokens, scaling)
            yield replace(case, name=f"{case.name}x{scaling.value}", quantized_activations=True)


CASES = {case.name: case for case in _dense_cases()} | {
    case.name: case
    for cases_of, models in ((_grouped_cases, MODELS), (_micro_cases, (*MODELS, "oss")))
    for tokens in (4096, 64, 16, 4)
    for model in models
    for layer in ("fc1", "fc2")
    for case in cases_of(model, layer, tokens)
}
