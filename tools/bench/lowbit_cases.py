"""The layers and GEMMs with low-bit weights that are timed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gemm_cases import MODELS, TOP_K

UNQUANTIZED = "unquantized"


@dataclass(frozen=True)
class Form:
    """The formats of the weights and the activations, by tilecast's names."""

    weights: str
    activations: str = UNQUANTIZED

    @property
    def has_fp8_activations(self) -> bool:
        return self.activations != UNQUANTIZED

    @property
    def name(self) -> str:
        suffix = self.activations.removeprefix("fp8-") if self.has_fp8_activations else "bf16"
        return f"{self.weights}-{suffix}"


FP8 = Form("fp8-block", "fp8-group")
BF16 = Form("bf16")
FOUR_BITS = ("mxfp4", "nvfp4", "int4")
FORMS = {
    form.name: form
    for weights in (*FOUR_BITS, "mxfp8")
    for form in (Form(weights), Form(weights, "fp8-row"), Form(weights, "fp8-group"))
    if weights in FOUR_BITS or form.has_fp8_activations
}


@dataclass(frozen=True)
class Subject:
    """A "layer" of experts, its "fc1" alone, or a dense "linear"."""

    kind: str
    #: The n and k of each GEMM.
    shapes: tuple[tuple[int, int], ...]
    experts: int = 0
    top_k: int = 0
    #: From logits, it is uniform too.
    routing: Literal["uniform", "skewed", "logits"] = "uniform"

    def tiny(self) -> "Subject":
        k = 192 if self.shapes[0][1] % 128 else 256
        shapes = ((256, k), (k, 128))[: len(self.shapes)]
        return replace(self, shapes=shapes, experts=min(self.experts, 4), top_k=min(self.top_k, 2))


def _layer(experts: int, hidden: int, intermediate: int, top_k: int) -> Subject:
    return Subject("layer", ((2 * intermediate, hidden), (hidden, intermediate)), experts, top_k)


_LAYERS = {f"layer-{model}": _layer(*sizes, TOP_K) for model, sizes in MODELS.items()}
_LARGE = _LAYERS["layer-large"]
SUBJECTS = {
    **_LAYERS,
    # gpt-oss-20b's.
    "layer-oss": _layer(32, 2880, 2880, 4),
    "fc1-large": replace(_LARGE, kind="fc1", shapes=_LARGE.shapes[:1]),
    **{
        f"linear-{n}x{k}": Subject("linear", ((n, k),))
        for n, k in ((576, 7168), (4096, 4096), (4096, 14336), (28672, 4096))
    },
}
TOKENS = {"layer": (4, 64, 512, 4096), "fc1": (4096,), "linear": (1, 16, 64, 256, 1024, 4096)}


@dataclass(frozen=True)
class Case:
    """Its forms and their peers take turns."""

    name: str
    subject: Subject
    tokens: int
    forms: tuple[Form, ...]

    @property
    def label(self) -> str:
        return f"{self.name} ({', '.join(form.name for form in self.forms)})"

    @property
    def flops(self) -> int:
        rows = self.tokens * (self.subject.top_k or 1)
        return 2 * rows * sum(n * k for n, k in self.subject.shapes)

    def tiny(self) -> "Case":
        return replace(self, subject=self.subject.tiny(), tokens=min(self.tokens, 24))


def _races(subject: Subject, forms: Sequence[Form]) -> list[list[Form]]:
    if subject.kind == "linear":
        return [[form for form in forms if not form.has_fp8_activations]]
    if subject.kind == "fc1":
        forms = [form for form in forms if form.has_fp8_activations]
        return [[x for x in forms if x.weights == each] for each in ("mxfp8", *FOUR_BITS)]
    # Many layers at once would not fit the card.
    return [[form] for form in forms if form.weights in FOUR_BITS]


def cases(subjects: Sequence[str], forms: Sequence[Form], tokens: Sequence[int]) -> Iterator[Case]:
    """Those with the same weights follow each other. With no `tokens`, each kind has its own."""
    for name in subjects:
        subject = SUBJECTS[name]
        for race in filter(None, _races(subject, forms)):
            for count in tokens or TOKENS[subject.kind]:
                yield Case(f"{name}-{count}", subject, count, tuple(race))
