"""vLLM's linear layers on tilecast's GEMM."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.linear import (
    LinearMethodBase,
    UnquantizedLinearMethod,
    register_weight_loader_v2_supported_method,
)
from vllm.model_executor.parameter import ModelWeightParameter

from ..errors import FileError, UnsupportedError
from ..torch._buffers import PLAIN_FORMATS
from ..torch._checkpoints.encoded import Encoded
from ..torch._models.rows import Piece
from ..torch.modules._lazy import LazyWeight
from ..torch.modules._linear import Linear
from ._loading import PARTS, Loading, refuse_reloading
from ._sharded_linear import ShardedLinear
from ._shards import COLUMN_UNIT, ROW_UNIT, Target, allocated, in_runs, picked

#: The arguments with which a model tells vLLM's loader which part of a fused layer a tensor is.
Shard = tuple[Any, ...]
#: A row's number counts from its matrix's times this.
_MATRIX = 1 << 32


class _Collector(ModelWeightParameter):  # type: ignore[misc]
    """Keeps its loader when a model gives it one of its own, unless `replace` agrees."""

    replace: Callable[[Any], bool]

    @property
    def weight_loader(self) -> Any:
        return self._weight_loader

    @weight_loader.setter
    def weight_loader(self, loader: Any) -> None:
        if self.replace(loader):
            self._weight_loader = loader


@register_weight_loader_v2_supported_method
class TilecastLinearMethod(LinearMethodBase):  # type: ignore[misc]
    """Its parameters only collect the checkpoint's tensors, which say what the format is."""

    def __init__(self, loading: Loading, fused_names: Mapping[str, Sequence[str]]) -> None:
        self._loading, self._fused_names = loading, fused_names
        self._arrived: dict[Shard, dict[str, Tensor]] | None = {}
        loading.expect(self)

    def create_weights(
        self,
        layer: Any,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        input_size: int,
        output_size: int,
        params_dtype: torch.dtype,
        **attributes: Any,
    ) -> None:
        self._prefix: str = layer.prefix
        self._load: Callable[..., None] = attributes["weight_loader"]
        self._shape = sum(output_partition_sizes), input_size_per_partition
        self._width, self._dtype = input_size, params_dtype
        for part, row_axis in PARTS.items():
            data = torch.empty(0)
            if part == "weight":
                # It takes no memory, and a model that reads it too early gets no plausible number.
                data = torch.full((1, 1), torch.nan).to(torch.float8_e4m3fn).expand(self._shape)
            collect = functools.partial(self._collect, part)
            parameter = _Collector(
                data=data, input_dim=1, output_dim=row_axis, weight_loader=collect
            )
            parameter.replace = functools.partial(self._replace_loader, layer)
            layer.register_parameter(part, parameter)

    def _replace_loader(self, layer: Any, loader: Callable[..., None]) -> bool:
        if layer.quant_method is self:  # The model has its own way to shard, as Mamba-2 does.
            self._load = loader
            return False
        # vLLM has wrapped this method and its loader, and will ask only for dequantize_weight().
        self._loading.finish(self)
        return True

    def _collect(
        self,
        part: str,
        parameter: Any,
        loaded_weight: Tensor,
        loaded_shard_id: Any = None,
    ) -> None:
        if self._arrived is None:
            refuse_reloading(self._prefix)
        shard = () if loaded_shard_id is None else (loaded_shard_id,)
        if part == "weight" and loaded_weight.dtype in PLAIN_FORMATS:
            return self._load_values(parameter, loaded_weight, shard)
        self._arrived.setdefault(shard, {})[part] = self._loading.hold(loaded_weight)

    def _load_values(self, weight: Any, values: Tensor, shard: Shard) -> None:
        if weight.dtype != self._dtype:
            weight.data = weight.new_full(self._shape, torch.nan, dtype=self._dtype)
        self._load(weight, values, *shard)

    def process_weights_after_loading(self, layer: Any) -> None:
        if self._arrived is None:
            return
        arrived, self._arrived = self._arrived, None
        weight = layer.weight
        for part in PARTS:
            delattr(layer, part)
        pieces = self._read(layer, arrived)
        is_plain = weight.dtype == self._dtype
        module = "a part is not quantized" if is_plain else self._module(weight, pieces)
        if isinstance(module, str):
            self._leave_to_vllm(layer, weight, pieces, module)
        else:
            self._adopt(layer, module)
        self._loading.finish(self)

    def dequantize_weight(self, layer: Any) -> Tensor:
        weight = _like(layer.weight, layer.weight.data, None)
        arrived, self._arrived = self._arrived, None
        return self._values(layer, weight, self._read(layer, arrived or {}))

    def _read(self, layer: Any, arrived: Mapping[Shard, dict[str, Tensor]]) -> dict[Shard, Piece]:
        pieces = {}
        for shard, name in self._names_of(arrived).items():
            tensors = {f"{name}.{part}": each for part, each in arrived[shard].items()}
            stored = self._loading.read(tensors, [f"{name}.weight"])[f"{name}.weight"]
            if stored.shape[1:] != (self._width,):
                raise FileError(f"{name} is {list(stored.shape)}, but needs {self._width} columns")
            pieces[shard] = Piece(name, stored, 0, stored.shape[0])
            if self._loading.model_type.startswith("llama4") and shard in (("q",), ("k",)):
                _check_reordered_rows(pieces[shard], arrived[shard], layer.head_size)
        return pieces

    def _names_of(self, shards: Collection[Shard]) -> dict[Shard, str]:
        """As the checkpoint has them."""
        parent, dot, own = self._prefix.rpartition(".")
        names = self._fused_names.get(own, ())
        if len(names) != len(shards) or () in shards:
            return dict.fromkeys(shards, self._prefix)

        def place(shard: Shard) -> Any:
            first = shard[0][0] if isinstance(shard[0], tuple) else shard[0]
            return "qkv".find(first) % 4 if isinstance(first, str) else first

        pairs = zip(sorted(shards, key=place), names, strict=True)
        return {shard: parent + dot + name for shard, name in pairs}

    def _share(self, weight: Any, pieces: Mapping[Shard, Piece]) -> tuple[Tensor, Tensor]:
        """This rank's rows and columns, found by having vLLM's loader load their numbers."""
        (n, k), arange = self._shape, functools.partial(torch.arange, device="cpu")
        cuts_columns = k != self._width
        found = _like(
            weight, torch.full((1, k) if cuts_columns else (n, 1), -1, device="cpu"), None
        )
        for at, (shard, piece) in enumerate(pieces.items()):
            if cuts_columns and piece.stop != n:
                raise FileError(f"{piece.name} has {piece.stop} rows, but needs {n}")
            rows = arange(piece.stop)[:, None] + at * _MATRIX
            self._load(found, arange(self._width)[None] if cuts_columns else rows, *shard)
        numbers = found.data.flatten()
        return (arange(n), numbers) if cuts_columns else (numbers, arange(k))

    def _module(self, weight: Any, shards: Mapping[Shard, Piece]) -> ShardedLinear | str:
        rows, columns = self._share(weight, shards)
        if (rows < 0).any() or (columns < 0).any():
            return "it has rows that the checkpoint lacks"
        pieces = [*shards.values()]
        target = Target.of(pieces, self._dtype)
        if isinstance(target, str):
            return target
        order, *others = (each.stored.order(0) for each in pieces)
        if len({None if each is None else each.numpy().tobytes() for each in (order, *others)}) > 1:
            return "its parts each have their own g_idx"
        own = torch.arange(len(columns), device="cpu")
        if order is not None:
            columns, own = order.argsort()[columns].sort()
            # A rank then has a few columns of each group, and each few are padded.
            target = target.in_smallest_groups() if len(own) < self._width else target
            blocks = columns // pieces[0].stored.block[1]
        else:
            blocks = columns // (target.block_columns or self._width)
        column_places = in_runs(blocks, target.block_columns or 1, COLUMN_UNIT)
        row_places = in_runs(rows // target.block_rows, target.block_rows, ROW_UNIT)
        columns, device = picked(columns, column_places), weight.device
        matrices, counts = (rows // _MATRIX)[row_places.cummax(0).values].unique_consecutive(
            return_counts=True
        )
        parts = zip(
            matrices, picked(rows % _MATRIX, row_places).split(counts.tolist()), strict=True
        )
        matrix = Encoded.join([target.cut(pieces[at], each, columns, device) for at, each in parts])

        blank = target.blank(len(row_places), len(columns))
        linear = Linear(blank, activations=self._loading.activations_for(target.format))
        allocated(linear, device).store("weight", 0, matrix.as_format(target.format))
        linear.end_loading()
        return ShardedLinear(linear, row_places, picked(own, column_places))

    def _adopt(self, layer: Any, module: ShardedLinear) -> None:
        layer.tilecast = module
        device = module.linear.weight.device
        like = torch.empty(self._shape, dtype=self._dtype, device="meta")
        values = functools.partial(module.values, like)
        layer.weight = LazyWeight(like, device, values, lambda _: refuse_reloading(self._prefix))
        self._loading.report(
            f"tilecast runs {self._prefix} in {module.linear.format.name}, with "
            f"{module.linear.activations} activations"
        )
        row = torch.zeros(1, self._shape[1], dtype=self._dtype, device=device)
        # Only the first rank of a row-parallel layer adds the bias, and some models add it later.
        adds_bias = not layer.skip_bias_add and (self._shape[1] == self._width or not layer.tp_rank)
        bias = layer.bias if adds_bias else None
        call = functools.partial(module, row, bias)
        self._loading.prepare(module, call, [bias is None], self._loading.most_tokens)

    def _values(self, layer: Any, weight: Any, pieces: Mapping[Shard, Piece]) -> Tensor:
        for shard, piece in pieces.items():
            self._load_values(weight, piece.stored.whole(self._dtype, weight.device), shard)
        values: Tensor = weight.data
        if padding := getattr(layer, "padding_size", 0):
            values[-padding:] = 0
        if values.dtype != self._dtype or values[:, 0].isnan().any():
            raise FileError(f"the checkpoint lacks all or part of {self._prefix}")
        return values

    def _leave_to_vllm(
        self, layer: Any, weight: Any, pieces: Mapping[Shard, Piece], reason: str
    ) -> None:
        weight = _like(weight, self._values(layer, weight, pieces), self._load)
        why = f"dequantized, as {reason}" if pieces else "it is not quantized"
        message = f"tilecast leaves {self._prefix} to vLLM's kernels: {why}"
        self._loading.report(message, warns=bool(pieces))
        layer.weight, layer.quant_method = weight, UnquantizedLinearMethod()
        layer.quant_method.process_weights_after_loading(layer)

    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        output: Tensor = layer.tilecast(x, bias)
        return output


def _like(weight: Any, data: Tensor, loader: Callable[..., None] | None) -> Any:
    """A parameter of the same rank."""
    parameter = ModelWeightParameter(data=data, input_dim=1, output_dim=0, weight_loader=loader)
    parameter.tp_rank, parameter.tp_size = weight.tp_rank, weight.tp_size
    return parameter


def _check_reordered_rows(piece: Piece, parts: Mapping[str, Tensor], head_size: int) -> None:
    """vLLM's Llama 4 reorders the rows of each head, but only in tensors of three names."""
    missed = {part for part, each in parts.items() if PARTS[part] is not None and each.numel() > 1}
    missed -= {"weight", "weight_packed", "weight_scale"}
    if (block := piece.stored.block[0]) % head_size and (missed or block > 1):
        raise UnsupportedError(
            f"vLLM would reorder the rows of {piece.name} but not those of all its scales and zero "
            "points; convert the model to another format with `tilecast quantize --engine vllm`"
        )
