"""Where a model's modules keep their matrices, and what they compute with them."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

from ...errors import InvalidArgumentError
from ...formats import Format
from .._quantized import QuantizedTensor
from ..training._modules import Trainable
from ._activations import Activation, find_activation, probe
from ._weights import Device, QuantizedModule, dtype_problem, quantize_weight, shape_problem

#: How a module is called; `_replace.py` has the class for each.
Kind = Literal["linear", "grouped", "experts", "batched", "dense", "shared", "identity"]

#: What a subclass of nn.Linear may define and still be nothing else.
_LINEAR_METHODS = {"forward", "reset_parameters", "extra_repr"}
UNKNOWN_EXPERTS = "these experts have a layout of their own"
POST_NORM = "a norm follows each expert, which the kernels do not have"
_COMPUTED = "a weight is computed, as by a parametrization or pruning"


class Stack(NamedTuple):
    """A parameter that holds a matrix of [n, k] for each expert, or its transpose."""

    parameter: str
    n: int
    k: int
    transposed: bool = False


@dataclass
class Layout:
    kind: Kind
    #: For each weight of our module, the parameters whose rows it joins.
    weights: dict[str, tuple[Stack, ...]]
    #: None for one matrix.
    experts: int | None = None
    #: None also where the kernels lack the experts' activation; their weights can be stored.
    activation: Activation | None = None

    @property
    def stacks(self) -> list[Stack]:
        return [stack for stacks in self.weights.values() for stack in stacks]

    def shape(self, weight: str) -> tuple[int, int]:
        return sum(stack.n for stack in self.weights[weight]), self.weights[weight][0].k

    def problem(self, module: nn.Module, format: Format) -> str | None:
        """Why the kernels cannot take it, if so."""
        return self.activation_problem or self.storage_problem(module, format)

    @property
    def activation_problem(self) -> str | None:
        unknown = "down_proj" in self.weights and self.activation is None
        return "the experts' activation is none that the kernels have" if unknown else None

    @property
    def gate_in_halves(self) -> bool:
        """Unless it is known that the gate's rows lie otherwise."""
        interleaved = self.activation and self.activation["gate_layout"] != "halves-gate-first"
        return "gate_up_proj" in self.weights and not interleaved

    def storage_problem(self, module: nn.Module, format: Format) -> str | None:
        for stack in self.stacks:
            if problem := dtype_problem(module.get_parameter(stack.parameter)):
                return problem
        return next(
            filter(None, (shape_problem(self.shape(w), format) for w in self.weights)), None
        )

    def quantize(
        self,
        parameter: Callable[[str], Tensor],
        format: Format,
        device: Device | None,
        share: range | None = None,
    ) -> dict[str, QuantizedTensor]:
        """One expert at a time, so that each has its own tensor-wide scale."""

        def matrix(weight: str, expert: int) -> QuantizedTensor:
            parts = []
            for name, n, k, transposed in self.weights[weight]:
                whole = parameter(name).detach()
                part = whole.reshape(-1, k, n).mT if transposed else whole.reshape(-1, n, k)
                parts.append(part[expert])
            return quantize_weight(torch.cat(parts) if parts[1:] else parts[0], format, device)

        if self.experts is None:
            return {weight: matrix(weight, 0) for weight in self.weights}
        experts = range(self.experts) if share is None else share
        return {
            w: QuantizedTensor.stack([matrix(w, each) for each in experts]) for w in self.weights
        }


def is_linear(module: nn.Module) -> bool:
    conv1d = hasattr(module, "nf") and any(c.__name__ == "Conv1D" for c in type(module).__mro__)
    return conv1d or isinstance(module, nn.Linear)


def checked_layout(call: str, module: nn.Module, format: Format) -> Layout:
    layout = layout_of(module) or "it is neither a linear layer nor experts"
    if problem := layout if isinstance(layout, str) else layout.problem(module, format):
        raise InvalidArgumentError(f"tilecast.torch.{call}: {problem}")
    assert isinstance(layout, Layout)
    return layout


def layout_of(module: nn.Module) -> Layout | str | None:
    """None for a module that is neither a linear layer nor experts; else why it is of no use."""
    if isinstance(module, QuantizedModule):
        return None
    if isinstance(module, Trainable):
        # Its own class says what it computes.
        plain: nn.Module = object.__new__(module.original_class)
        vars(plain).update(vars(module))
        return layout_of(plain)
    if is_linear(module):
        return _linear(module)
    classes = type(module).__mro__
    known = (each.__name__ for each in classes if each.__module__.startswith("transformers."))
    describe = next(filter(None, map(_OWN_LAYOUTS.get, known)), None)
    if describe is None and not hasattr(module, "_apply_gate"):
        has_stacks = any(each.ndim > 1 for each in module.parameters(recurse=False))
        return UNKNOWN_EXPERTS if has_stacks and "expert" in classes[0].__name__.lower() else None
    if getattr(module, "has_post_expert_norm", False):
        return POST_NORM
    if any(map(_computes_a_weight, module.modules())):
        return _COMPUTED
    if sum("forward" in vars(each) for each in classes if each is not nn.Module) > 1:
        return "it is a subclass of experts with a forward() of its own"
    inner = (each for each in module.modules() if each is not module)
    if any(each._forward_hooks or each._forward_pre_hooks for each in inner):
        return "a module inside it has a hook"
    if describe:
        return describe(module)
    return _experts(module, "experts", module._apply_gate)  # type: ignore[arg-type]


def _computes_a_weight(module: nn.Module) -> bool:
    """Pruning and the older weight_norm leave a plain tensor, which a hook makes on each call."""
    plain = [name for name, value in vars(module).items() if isinstance(value, Tensor)]
    return is_parametrized(module) or any(
        parameter.rpartition("_")[0] in plain for parameter in module._parameters
    )


def _linear(module: Any) -> Layout | str:
    if _computes_a_weight(module):
        return _COMPUTED
    if {*module._parameters} - {"bias"} != {"weight"} or module._buffers or module._modules:
        return "it holds something other than the parameters weight and bias"
    if problem := dtype_problem(module.weight):
        return problem
    transposed = not isinstance(module, nn.Linear)
    if module.weight.ndim != 2 or not _is_linear_map(module, transposed):
        return "it is a subclass that does more than a linear map"
    return Layout("linear", {"weight": (_stack(module, "weight", transposed),)})


def _is_linear_map(module: Any, transposed: bool) -> bool:
    subclasses = set(type(module).__mro__) - set(nn.Linear.__mro__)
    defined = {name for each in subclasses for name in vars(each) if not name.startswith("__")}
    if defined - _LINEAR_METHODS or type(module).__call__ is not nn.Linear.__call__:
        return False
    if "forward" not in defined:
        return True
    if len(inspect.signature(type(module).forward).parameters) != 2:
        return False
    x = probe(32)[2:].view(2, 3, 32)

    def run(dtype: torch.dtype, input: Tensor, training: bool = False) -> Any:
        """None if it raises, or keeps something for its parent to read."""
        # Its own weight may be on the meta device, so a small copy is tried.
        weight = probe(32).to(dtype)
        bias = None if module.bias is None else weight[3, :8]
        parameters = {"weight": weight.T if transposed else weight, "bias": bias}
        small = copy.copy(module)
        state = vars(small)
        state.update(_parameters=parameters, training=training)
        state.update(in_features=32, out_features=8, nx=32, nf=8)
        before = {name: id(value) for name, value in state.items()}
        try:
            with torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
                y = type(module).forward(small, input)
        except Exception:  # Whatever else it needs, it is then no plain linear map.
            return None
        return y if before == {name: id(value) for name, value in state.items()} else None

    wanted = nn.functional.linear(x, probe(32), None if module.bias is None else probe(32)[3, :8])
    for y in (run(torch.float32, x), run(torch.float32, x, training=True)):
        if not isinstance(y, Tensor) or (y.shape, y.dtype) != (wanted.shape, wanted.dtype):
            return False
        if not torch.allclose(y, wanted, 1e-4, 1e-2):
            return False
    # Our result has the input's dtype, so one that casts must give that too.
    inputs = x, x.bfloat16()
    return all(getattr(run(torch.bfloat16, i), "dtype", i.dtype) == i.dtype for i in inputs)


def same_gate(first: Any, second: Any) -> bool:
    """Takes two modules behind transformers' interface for experts."""
    if not hasattr(first, "_apply_gate") or not getattr(first, "has_gate", True):
        return hasattr(first, "_apply_gate")
    x = probe(first.gate_up_proj.shape[1])
    return torch.allclose(first._apply_gate(x.clone()), second._apply_gate(x), 1e-4, 1e-5)


def _stack(module: nn.Module, name: str, transposed: bool = False) -> Stack:
    rows, columns = module.get_parameter(name).shape[-2:]
    return Stack(name, columns, rows, True) if transposed else Stack(name, rows, columns)


def _two_layers(
    module: nn.Module,
    kind: Kind,
    experts: int,
    stacks: list[Stack],
    apply: Callable[[Tensor], Tensor],
) -> Layout | str:
    """`stacks` ends with the down projection's."""
    first, halves = ("up_proj", 1) if stacks[0].parameter == "up_proj" else ("gate_up_proj", 2)
    layout = Layout(kind, {first: tuple(stacks[:-1]), "down_proj": (stacks[-1],)}, experts)
    (width, hidden), (n, k) = layout.shape(first), layout.shape("down_proj")
    known = {stack.parameter for stack in stacks} | {f"{first}_bias", "down_proj_bias"}
    if (width, hidden) != (halves * k, n) or not known.issuperset(dict(module.named_parameters())):
        return UNKNOWN_EXPERTS
    layout.activation = find_activation(module, width, apply)
    return layout


def _halves(activation: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: activation(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1]


def _experts(
    module: Any, kind: Kind, apply: Callable[[Tensor], Tensor], transposed: bool = False
) -> Layout | str:
    first, apply = (
        ("gate_up_proj", apply) if getattr(module, "has_gate", True) else ("up_proj", module.act_fn)
    )
    if getattr(module, first, None) is None:
        return UNKNOWN_EXPERTS
    if problem := dtype_problem(module._parameters.get(first)):
        return problem
    transposed = getattr(module, "is_transposed", transposed)
    stacks = [_stack(module, name, transposed) for name in (first, "down_proj")]
    return _two_layers(module, kind, len(module.down_proj), stacks, apply)


def _dbrx(module: Any) -> Layout | str:
    inner, hidden = module.ffn_hidden_size, module.hidden_size
    stacks = [Stack(f"mlp.{name}", inner, hidden) for name in ("w1", "v1")]
    stacks.append(Stack("mlp.w2", hidden, inner, True))
    return _two_layers(
        module, "batched", module.num_experts, stacks, _halves(module.mlp.activation_fn)
    )


def _inkling(module: Any) -> Layout | str:
    stacks = [_stack(module, name) for name in ("gate_proj", "up_proj", "down_proj")]
    return _two_layers(module, "shared", module.n_shared_experts, stacks, _halves(module.act_fn))


def _grouped(module: Any, transposed: bool) -> Layout:
    return Layout(
        "grouped", {"weight": (_stack(module, "weight", transposed),)}, len(module.weight)
    )


#: The experts of transformers that are not behind its interface for them, and so state nothing.
_OWN_LAYOUTS: dict[str, Callable[[Any], Layout | str]] = {
    "AriaGroupedExpertsGemm": lambda module: _grouped(module, True),
    "DbrxExperts": _dbrx,
    "InklingSharedExperts": _inkling,
    "JetMoeParallelExperts": lambda module: _grouped(module, False),
    "Llama4TextExperts": lambda module: _experts(module, "dense", _halves(module.act_fn), True),
    "LongcatFlashExperts": lambda module: _experts(module, "identity", _halves(module.act_fn)),
}
