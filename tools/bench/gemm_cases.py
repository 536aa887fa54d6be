"""The matrix products that are timed, and the speed that each should reach."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass, replace

TOP_K = 8
CUBLASLT = "cuBLASLt"
TORCH_FP8 = "PyTorch FP8"
TORCH_BF16 = "PyTorch BF16"
PLAIN = "plain FC1"
COPY_RATE = "copy rate"


class Scaling(enum.Enum):
    BF16 = "bf16"
    DEEPSEEK = "fp8"
    TENSOR = "tensor"
    ROW = "row"


@dataclass(frozen=True)
class Target:
    """tilecast's speed should be at least `factor` times that of a peer, or the copy rate."""

    factor: float
    of: str


@dataclass(frozen=True)
class Case:
    name: str
    tokens: int
    n: int
    k: int
    scaling: Scaling
    target: Target | None = None
    # Both are 0 in a dense product.
    experts: int = 0
    tile_size: int = 0
    # Gathers its rows, applies SwiGLU and quantizes the result.
    fused: bool = False

    @property
    def label(self) -> str:
        return f"{self.name}/{self.tile_size}" if self.experts else self.name

    @property
    def rows(self) -> int:
        """Without padding."""
        return self.tokens * TOP_K if self.experts else self.tokens

    def teraflops(self, microseconds: float) -> float:
        return 2 * self.rows * self.n * self.k / microseconds / 1e6

    def plain(self) -> "Case":
        return replace(self, fused=False)

    def tiny(self) -> "Case":
        """A product of the same kind that the emulator runs in a moment."""
        tokens = min(self.tokens, 24 if self.experts else 136)
        return replace(self, tokens=tokens, n=256, k=512, experts=min(self.experts, 10))


def _dense_cases() -> Iterator[Case]:
    for m, n, k, factor in (
        (4096, 7168, 16384, 1.12),
        (4096, 4096, 7168, 1.12),
        (4096, 7168, 2048, 1.12),
        (64, 7168, 16384, 1.12),
        (16, 4096, 7168, 1.3),
    ):
        yield Case(f"dense-{m}x{n}x{k}-fp8", m, n, k, Scaling.DEEPSEEK, Target(factor, CUBLASLT))
    for scaling in (Scaling.BF16, Scaling.TENSOR, Scaling.ROW):
        yield Case(f"dense-4096x4096x7168-{scaling.value}", 4096, 4096, 7168, scaling)


# Experts, hidden size and intermediate size: a share of DeepSeek-V3's, and Qwen3-30B-A3B's.
_MODELS = {"large": (32, 7168, 2048), "small": (128, 2048, 768)}
_FP8_TARGETS = {
    "large-fc1-4096": Target(1.40, TORCH_FP8),
    "large-fc2-4096": Target(1.65, TORCH_FP8),
    "small-fc1-4096": Target(1.9, TORCH_BF16),
    "small-fc2-4096": Target(1.8, TORCH_BF16),
    "large-fc1-64": Target(0.95, COPY_RATE),
    "large-fc2-64": Target(0.95, COPY_RATE),
    "small-fc1-64": Target(0.90, COPY_RATE),
    "small-fc2-64": Target(0.90, COPY_RATE),
    "small-fc1-4": Target(0.75, COPY_RATE),
    "small-fc2-4": Target(0.75, COPY_RATE),
}
_BF16_TARGET = Target(1, TORCH_BF16)
_FUSED_TARGET = Target(1 / 1.08, PLAIN)


def _grouped_cases(model: str, layer: str, tokens: int) -> Iterator[Case]:
    experts, hidden, intermediate = _MODELS[model]
    n, k = (2 * intermediate, hidden) if layer == "fc1" else (hidden, intermediate)
    tile_size = next((size for size in (8, 16, 32, 64) if size * experts >= tokens * TOP_K), 128)
    stem = f"{model}-{layer}-{tokens}"
    target = _FP8_TARGETS.get(stem)
    plain = Case(f"{stem}-fp8", tokens, n, k, Scaling.DEEPSEEK, target, experts, tile_size)
    yield plain
    if layer == "fc1":
        yield replace(plain, name=f"{stem}-fused", target=_FUSED_TARGET, fused=True)
    yield replace(plain, name=f"{stem}-bf16", target=_BF16_TARGET, scaling=Scaling.BF16)


CASES = {case.name: case for case in _dense_cases()} | {
    case.name: case
    for tokens in (4096, 64, 4)
    for model in _MODELS
    for layer in ("fc1", "fc2")
    for case in _grouped_cases(model, layer, tokens)
}
