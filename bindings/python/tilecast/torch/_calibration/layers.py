"""A model that holds the weights of one layer at a time, read from its files."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from .._models.rehearsal import meta_model
from .._models.source import Source
from ..modules._layouts import is_linear


class LayeredModel:
    def __init__(self, source: Source, device: torch.device) -> None:
        """Reads nothing yet."""
        self._origins, self._device = source.origins, device
        # Most CPUs are far faster in FP32.
        dtype = torch.float32 if device.type == "cpu" else torch.bfloat16
        self.model = meta_model(type(source.plain), source.plain.config, dtype).eval()
        self.model.requires_grad_(False)
        # It gives each expert a GEMM of its own.
        self.model.set_experts_implementation("eager")
        #: By their names.
        self.layers = dict(_layers_in(self.model, ""))
        head = self.model.get_output_embeddings()
        self.head: nn.Module | None = head if isinstance(head, nn.Linear) else None
        #: The model's parameters and buffers, on the meta device.
        self._blanks: dict[str, Tensor] = {
            **dict(self.model.named_parameters(remove_duplicate=False)),
            **dict(self.model.named_buffers(remove_duplicate=False)),
        }
        twins = defaultdict(list)
        for name, blank in self._blanks.items():
            twins[id(blank)].append(name)
        #: Of tied weights, a checkpoint may have only one.
        self._stored_as = {
            name: stored
            for names in twins.values()
            for stored in sorted(self._origins.groups.keys() & names)[:1]
            for name in names
        }

    def layer_of(self, name: str) -> str | None:
        """The layer that is or holds the module or tensor."""
        while name and name not in self.layers:
            name = name.rpartition(".")[0]
        return name or None

    @contextlib.contextmanager
    def with_embeddings(self) -> Iterator[None]:
        """Holds all that is outside the layers, but for the output head."""
        wanted = [name for name in self._blanks if self._holder(name) is not self.head]
        # As transformers does with what no checkpoint holds, such as rotary frequencies.
        for name in wanted:
            if name not in self._stored_as:
                self._set(name, torch.zeros_like(self._blanks[name], device=self._device))
        self.model.initialize_weights()
        with self._holding(name for name in wanted if self.layer_of(name) is None):
            yield

    def with_layer(self, layer: str) -> contextlib.AbstractContextManager[None]:
        return self._holding(name for name in self._blanks if name.startswith(f"{layer}."))

    @contextlib.contextmanager
    def _holding(self, names: Iterable[str]) -> Iterator[None]:
        before = {
            name: self.model.get_parameter_or_buffer(name)
            for name in names
            if name in self._stored_as
        }
        read: dict[str, Tensor] = {}
        for name in before:
            if (stored := self._stored_as[name]) not in read:
                read[stored] = self._origins.values(stored, self._blanks[name].dtype, self._device)
            self._set(name, read[stored])
        yield
        for name, tensor in before.items():
            self._set(name, tensor)

    def _holder(self, name: str) -> nn.Module:
        holder: nn.Module = self.model.get_submodule(name.rpartition(".")[0])
        return holder

    def _set(self, name: str, tensor: Tensor) -> None:
        if isinstance(self._blanks[name], nn.Parameter):
            tensor = nn.Parameter(tensor, requires_grad=False)
        setattr(self._holder(name), name.rpartition(".")[2], tensor)


def _layers_in(module: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Module]]:
    """The members of the outermost lists that hold linear layers."""
    is_stack = isinstance(module, nn.ModuleList) and any(map(is_linear, module.modules()))
    for name, child in module.named_children():
        if is_stack and not isinstance(child, nn.ModuleList | nn.ModuleDict):
            yield prefix + name, child
        else:
            yield from _layers_in(child, f"{prefix}{name}.")
