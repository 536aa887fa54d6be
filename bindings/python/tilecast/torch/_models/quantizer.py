"""tilecast behind transformers' interface for quantizers.

transformers loads what stays unquantized, and gives our modules' buffers their devices. The weights
that go into those are hidden from it, and read here afterwards.
"""

import copy
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor
from transformers.core_model_loading import WeightRenaming
from transformers.quantizers import HfQuantizer
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from ...errors import FileError, InvalidArgumentError, UnsupportedError
from ...formats import Format
from .._checkpoints import convention_of
from .._checkpoints.files import read_entries
from .._checkpoints.native import Native
from .._checkpoints.stored import Stored
from ..modules._operands import Activations, takes_activations
from ..modules._replace import swap
from ..modules._selection import UNQUANTIZED, Site, select
from .origins import Origins, conversions_for
from .placement import Placement, place
from .rows import Piece, Rows, SiteRows, pieces_of

_HIDDEN = "read_by_tilecast"


class NothingQuantizedError(Exception):
    """The checkpoint has neither settings nor codes, and no format is wanted."""


@register_quantization_config("tilecast")
class TilecastConfig(QuantizationConfigMixin):  # type: ignore[misc]
    def __init__(
        self,
        format: Format | None = None,
        skip: Iterable[str] = (),
        checkpoint: Mapping[str, Any] | None = None,
        key_mapping: Mapping[str, str] | None = None,
        activations: Activations | None = None,
        quant_method: str = "tilecast",
    ) -> None:
        """`checkpoint` is its own quantization_config."""
        self.quant_method = quant_method
        self.format, self.checkpoint, self.key_mapping = format, checkpoint, key_mapping
        self.activations = activations
        self.skip = [skip] if isinstance(skip, str) else list(skip)

    def to_dict(self) -> dict[str, Any]:
        """Should the config be saved alone, it still describes the weights that it came with."""
        return dict(self.checkpoint or {})


class _Hiding(WeightRenaming):  # type: ignore[misc]
    def __init__(self, keys: set[str]) -> None:
        super().__init__(_HIDDEN, _HIDDEN)
        self._keys = keys

    def rename_source_key(self, source_key: str) -> tuple[str, None]:
        return _HIDDEN if source_key in self._keys else source_key, None


@register_quantizer("tilecast")
class TilecastQuantizer(HfQuantizer):  # type: ignore[misc]
    is_compileable = True
    is_trainable = False

    def is_serializable(self) -> bool:
        return True

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: list[str] | None = None, **_: Any
    ) -> None:
        if self.pre_quantized or not checkpoint_files:
            raise UnsupportedError("load this model with tilecast.torch.from_pretrained()")
        self._load: _Load | None = _Load(model, self.quantization_config, checkpoint_files)

    def update_weight_conversions(
        self, weight_conversions: list[Any], model: Any = None
    ) -> list[Any]:
        if self._load is None:
            return weight_conversions
        return [_Hiding(self._load.hidden), *self._load.conversions]

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        load, self._load = self._load, None
        assert load is not None
        load.finish(model)
        if not load.has_modules:  # Or it would be saved with settings that no longer hold.
            self.remove_quantization_config(model)
        return model


class _Load:
    def __init__(self, model: Any, config: TilecastConfig, files: list[str]) -> None:
        convention = convention_of(config.checkpoint)
        entries = read_entries(map(Path, files))
        weights = convention.read(entries)
        if config.format is None and not config.checkpoint:
            raise NothingQuantizedError
        self.conversions = conversions_for(model, weights, config.key_mapping)
        native = {}
        if isinstance(convention, Native):
            native = {name: weights[name] for name in convention.formats if name in weights}
            self.conversions = [] if convention.model_names else self.conversions
        is_quantized = any(each.scaling for each in weights.values())
        self._selection = select(
            model, None if is_quantized else config.format, config.skip, sensitive=is_quantized
        )
        own_rows = {
            site.name: _native_rows(site, native, model.base_model_prefix)
            for site in self._selection.sites
        }
        taken = {piece.name for rows in own_rows.values() if rows for piece in pieces_of(rows)}
        others = {name: each for name, each in weights.items() if name not in taken}
        self._origins = Origins(model, others, copy.deepcopy(self.conversions))

        self._placements: dict[str, Placement] = {}
        reasons = {}
        for site in self._selection.sites:
            rows = own_rows[site.name] or self._origins.site_rows(site)
            placement = _placement(model, site, rows, config.format, is_quantized)
            if isinstance(placement, str):
                reasons[site.name] = placement
            else:
                self._placements[site.name] = placement
                taken.update(piece.name for piece in pieces_of(placement.rows))
        self._selection.leave(reasons)
        _check_format(config.format, self._placements)
        activations = _activations_by_site(config.activations, self._placements)

        taken.update(name for name, stored in weights.items() if stored.scaling)
        replaced = {
            f"{site.name}.{stack.parameter}"
            for site in self._selection.sites
            for stack in site.layout.stacks
        }
        #: What is made from hidden weights, but goes into none of our modules.
        self._plain = [
            name
            for name, group in self._origins.groups.items()
            if name not in replaced and not taken.isdisjoint(group.names)
        ]
        taken.update(name for each in self._plain for name in self._origins.groups[each].names)
        self.hidden = entries.keys() - (weights.keys() - taken)
        self._check_nothing_is_lost(model, replaced)
        self._note_dequantized(is_quantized)
        self._swap(model, activations)
        self.has_modules = bool(self._placements)

    def _check_nothing_is_lost(self, model: Any, replaced: set[str]) -> None:
        """transformers would only warn, and draw random weights."""
        origins = self._origins
        strays = [name for name in origins.unplaced if origins.weights[name].scaling]
        found = {*origins.groups, *replaced, *model.all_tied_weights_keys}
        inside = set(model.base_model.parameters())
        # A new head or pooler may be missing, but no part of a layer that is quantized.
        layers = tuple(
            {
                layer[0]
                for name, each in self._placements.items()
                if each.encoded and (layer := re.match(r".*\.\d+\.", name))
            }
        )
        for name, parameter in model.named_parameters():
            if parameter.ndim < 2 or parameter not in inside or name in found:
                continue
            if strays:
                raise FileError(
                    f"the checkpoint lacks {name}, and has quantized weights for which "
                    f"{type(model).__name__} has no place, such as {strays[0]}"
                )
            if name.startswith(layers):
                raise FileError(f"the checkpoint lacks {name}")

    def _note_dequantized(self, is_quantized: bool) -> None:
        left, weights = self._selection.left, self._origins.weights
        reasons = dict(left)
        if is_quantized:
            left |= dict.fromkeys(left, UNQUANTIZED)
        for name in self._plain:
            if any(weights[each].scaling for each in self._origins.groups[name].names):
                module = name.rpartition(".")[0]
                left[module] = f"dequantized: {reasons.get(module, 'it is no linear layer')}"

    def _swap(self, model: Any, activations: Mapping[str, Activations]) -> None:
        for site in self._selection.sites:
            dtype = model.get_parameter(f"{site.name}.{site.layout.stacks[0].parameter}").dtype
            weights = self._placements[site.name].blank_weights(site.layout, dtype)
            swap(model, site, weights, activations.get(site.name)).begin_loading()
        self._shapes = {name: each.shape for name, each in model.state_dict().items()}
        self._dtypes = {name: model.get_parameter_or_buffer(name).dtype for name in self._plain}
        for attribute, names in (("missing", self._plain), ("unexpected", [_HIDDEN])):
            attribute = f"_keys_to_ignore_on_load_{attribute}"
            patterns = {f"^{re.escape(name)}$" for name in names}
            setattr(model, attribute, {*(getattr(model, attribute) or ()), *patterns})

    def finish(self, model: Any) -> None:
        # With a quantizer, transformers 5.17 leaves out its check. Our weights are still hidden.
        for name, tensor in model.state_dict().items():
            self._check_shape(name, tensor)
        for site in self._selection.sites:
            module = model.get_submodule(site.name)
            self._placements[site.name].fill(module)
            module.end_loading()
            for name, bias in module.named_parameters(site.name):
                if name not in self._origins.groups and not bias.is_meta:
                    bias.zero_()
        for name in self._plain:
            parameter = model.get_parameter_or_buffer(name)
            if parameter.is_meta:
                raise UnsupportedError(
                    f"{name} has to be dequantized, so device_map cannot offload it; keep it on "
                    "the device that runs it"
                )
            parameter.data = self._origins.values(name, self._dtypes[name], parameter.device)
            self._check_shape(name, parameter)
        self._selection.report("from_pretrained", stacklevel=7)

    def _check_shape(self, name: str, tensor: Tensor) -> None:
        if tensor.shape != self._shapes.get(name, tensor.shape):
            raise FileError(
                f"the checkpoint's {name} has shape {list(tensor.shape)}, but the model needs "
                f"{list(self._shapes[name])}"
            )


def _native_rows(site: Site, native: Mapping[str, Stored], prefix: str) -> SiteRows | None:
    rows: SiteRows = {}
    for weight in site.layout.weights:
        own = f"{site.name}.{weight}"
        # A model with a head may load one that had none, and the reverse.
        names = (own, f"{prefix}.{own}", own.removeprefix(f"{prefix}."))
        name = next((each for each in names if each in native), None)
        if name is None:
            return None
        n, k = site.layout.shape(weight)
        experts = site.layout.experts
        if native[name].shape != ((n, k) if experts is None else (experts, n, k)):
            raise FileError(
                f"{name} has shape {list(native[name].shape)}, but needs matrices of {[n, k]}"
            )
        rows[weight] = [
            [Rows([Piece(name, native[name], e * n, (e + 1) * n)])] for e in range(experts or 1)
        ]
    return rows


def _placement(
    model: Any, site: Site, rows: SiteRows | None, format: Format | None, is_quantized: bool
) -> Placement | str:
    if rows is None:
        return "the checkpoint does not hold its rows as they are"
    if not is_quantized:
        return UNQUANTIZED if format is None else Placement(format, rows, encoded=False)
    if not any(piece.stored.scaling for piece in pieces_of(rows)):
        return UNQUANTIZED
    module = model.get_submodule(site.name)
    placement = place(site.layout, rows, getattr(module, "gate_up_proj_bias", None) is not None)
    if isinstance(placement, str):
        return placement
    return site.layout.problem(module, placement.format) or placement


def _activations_by_site(
    wanted: Activations | None, placements: Mapping[str, Placement]
) -> dict[str, Activations]:
    """The other sites keep their formats' own."""
    if wanted is None:
        return {}
    formats = {name: each.format for name, each in placements.items()}
    taken = {name: wanted for name, each in formats.items() if takes_activations(each, wanted)}
    if formats and not taken:
        found = " and ".join(sorted({each.name for each in formats.values()}))
        raise InvalidArgumentError(
            f"activations is {wanted!r}, which the checkpoint's {found} cannot take; leave it out"
        )
    return taken


def _check_format(wanted: Format | None, placements: Mapping[str, Placement]) -> None:
    found = sorted({each.format.name for each in placements.values()})
    if wanted is not None and found and wanted.name not in found:
        converts = all(name.startswith("fp8") for name in found)
        raise InvalidArgumentError(
            f"the checkpoint is in {' and '.join(found)} already, so format cannot be "
            f"{wanted.name}: leave it out"
            + ", or convert the checkpoint with `tilecast quantize`"
            * converts
        )
