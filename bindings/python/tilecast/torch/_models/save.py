"""Makes a checkpoint of a model that holds our modules, for transformers' save_pretrained()."""

import contextlib
import copy
import dataclasses
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers.integrations.accelerate import load_offloaded_parameter
from transformers.modeling_utils import _add_variant, remove_tied_weights_from_state_dict
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME

from ...errors import InvalidArgumentError, UnsupportedError
from .._checkpoints.block_fp8 import BlockFp8
from .._checkpoints.compressed_tensors import CompressedTensors, has_standard_layout
from .._checkpoints.convention import Convention
from .._checkpoints.encoded import Encoded
from .._checkpoints.gpt_oss import GptOss
from .._checkpoints.native import Native
from ..modules._reordering import column_order, of_expert, row_order
from ..modules._selection import Site, select
from ..modules._weights import QuantizedModule
from .config import take_settings
from .naming import (
    Draft,
    Names,
    Part,
    dividing_block,
    largest_group,
    native_parts,
    takes_gpt_oss_convention,
)
from .quantizer import TilecastConfig, TilecastQuantizer
from .rehearsal import meta_model

_CALL = "save_pretrained of a model with tilecast's modules"


class _Saver(TilecastQuantizer):
    def __init__(self, tensors: dict[str, Tensor]) -> None:
        super().__init__(TilecastConfig())
        self._tensors = tensors

    def get_state_dict_and_metadata(self, model: Any) -> tuple[dict[str, Tensor], dict[str, str]]:
        return self._tensors, {}


def save_quantized(save: Callable[..., Any], model: Any, *arguments: Any, **named: Any) -> Any:
    """Runs `save`, which is transformers' own save_pretrained()."""
    given = inspect.signature(save).bind(model, *arguments, **named).arguments
    tensors, settings = _checkpoint_of(model, given.get("state_dict"))
    with (
        _as_checkpoint(model, tensors, settings),
        _replacing_weights(Path(given["save_directory"]), given.get("variant")),
    ):
        result = save(model, *arguments, **named)
    # Scripts often save the config again, over the one that describes these tensors.
    if isinstance(own := getattr(model.config, "quantization_config", None), TilecastConfig):
        own.checkpoint = settings
    elif settings:
        model.config.quantization_config = TilecastConfig(checkpoint=settings)
    return result


@contextlib.contextmanager
def _replacing_weights(folder: Path, variant: str | None) -> Iterator[None]:
    """transformers leaves an earlier single file beside new shards, and then loads that file."""
    paths = [
        folder / _add_variant(name, variant)
        for name in (SAFE_WEIGHTS_NAME, SAFE_WEIGHTS_INDEX_NAME)
    ]

    def files() -> set[tuple[Path, int]]:
        return {(path, path.stat().st_mtime_ns) for path in paths if path.is_file()}

    before = files()
    yield
    after = files()
    if after - before:
        for stale, _ in after & before:
            stale.unlink(missing_ok=True)


@contextlib.contextmanager
def _as_checkpoint(
    model: Any, tensors: dict[str, Tensor], settings: dict[str, Any] | None
) -> Iterator[None]:
    """Within it, transformers saves the model's tensors and settings as they are given here."""
    config = copy.deepcopy(model.config)
    take_settings(config)
    if settings:
        config.quantization_config = settings
    # The tensors have their final names already.
    changes = {"config": config, "hf_quantizer": _Saver(tensors), "_weight_conversions": []}
    before = {name: vars(model)[name] for name in changes if name in vars(model)}
    vars(model).update(changes)
    try:
        yield
    finally:
        for name in changes:
            del vars(model)[name]
        vars(model).update(before)


def _checkpoint_of(
    model: Any, state: Mapping[str, Tensor] | None
) -> tuple[dict[str, Tensor], dict[str, Any] | None]:
    plain = meta_model(type(model), model.config, model.dtype)
    modules = {
        name: each for name, each in model.named_modules() if isinstance(each, QuantizedModule)
    }
    sites = {site.name: site for site in select(plain, None, sensitive=True).sites}
    for name, module in modules.items():
        _check_place(name, module, sites.get(name))
    quantized = [sites[name] for name, each in modules.items() if each.format._scaling]
    others = _other_tensors(model, state, modules, sites, quantized)
    names = Names(plain)
    if not quantized:
        return names.revert(others), None

    absent = set(plain._keys_to_ignore_on_save or ())
    draft = _standard_draft(plain, names, quantized, modules, others, absent)
    if draft is None:
        parts = [
            part for site in quantized for part in native_parts(site, modules[site.name].format)
        ]
        # A half of padded experts is stored with no padding, so the blocks must divide it.
        halves = [
            part._replace(start=part.stop // 2) for part in parts if part.weight == "gate_up_proj"
        ]
        block = dividing_block(parts + halves, cut=True)
        native = Native(True, block, reordered=_reordered(parts, modules))
        draft = Draft(plain, native, parts, quantized, {})
    else:
        others = names.revert(others)
    for part in draft.parts:
        others |= _tensors_of(draft, part, modules[part.site.name])
    return others, draft.settings


def _check_place(name: str, module: QuantizedModule, site: Site | None) -> None:
    """The config has to describe the model, or nothing could load it."""
    if site is None or tuple(site.layout.weights) != module.WEIGHTS:
        raise UnsupportedError(
            f"{_CALL}: the model that its config describes has no such layer as {name}; merge or "
            "remove adapters and wrappers first, or save its state_dict()"
        )
    if module.format.definition:
        raise UnsupportedError(
            f"{_CALL}: {name} is in the custom format {module.format.name}, which no config can "
            "describe; save the model's state_dict()"
        )
    for weight in module.WEIGHTS:
        shape = getattr(module, weight).shape
        found = tuple(shape[:-2] + shape[:-3:-1] if module.transposed else shape)
        wanted = (*[site.layout.experts] * bool(site.layout.experts), *site.layout.shape(weight))
        if found != wanted:
            raise UnsupportedError(
                f"{_CALL}: {name}.{weight} is {list(found)}, but the config has {list(wanted)}"
            )


def _other_tensors(
    model: Any,
    state: Mapping[str, Tensor] | None,
    modules: dict[str, QuantizedModule],
    sites: dict[str, Site],
    quantized: list[Site],
) -> dict[str, Tensor]:
    """All but the quantized weights, under the model's names."""
    places = {name: module for first, module in modules.items() for name in sites[first].names}

    def is_ours(key: str) -> bool:
        holder, _, name = key.rpartition(".")
        return holder in places and name not in places[holder]._parameters

    if state is None:
        # Or else it would copy all the repacked weights at once.
        with contextlib.ExitStack() as stack:
            for module in modules.values():
                stack.enter_context(module.weights_hidden())
            state = model.state_dict()
    else:
        entries = (each.state_dict(prefix=f"{name}.").items() for name, each in places.items())
        for key, own in itertools.chain.from_iterable(entries):
            if is_ours(key) and (key not in state or not _same_bytes(state[key], own)):
                raise InvalidArgumentError(
                    f"{_CALL}: state_dict lacks the model's own {key}, which is quantized; give it "
                    "to load_state_dict() first, and save without it"
                )
    ignored = model._keys_to_ignore_on_save or ()
    tensors = {key: each for key, each in state.items() if not is_ours(key) and key not in ignored}
    tensors = remove_tied_weights_from_state_dict(tensors, model)
    tensors = {
        key: load_offloaded_parameter(model, key) if each.is_meta else each
        for key, each in tensors.items()
    }
    for name in modules.keys() - {site.name for site in quantized}:
        tensors |= _unquantized_weights(sites[name], modules[name])
    return tensors


def _same_bytes(first: Tensor, second: Tensor) -> bool:
    return (first.dtype, first.shape) == (second.dtype, second.shape) and torch.equal(
        *(each.to(second.device).flatten().view(torch.uint8) for each in (first, second))
    )


def _unquantized_weights(site: Site, module: QuantizedModule) -> dict[str, Tensor]:
    """Of a module in bf16 or fp16, as the one that it replaced had them."""
    tensors = {}
    for weight, stacks in site.layout.weights.items():
        whole = module._weight(weight).dequantize()
        for stack, part in zip(stacks, whole.split([each.n for each in stacks], -2), strict=True):
            part = (part.mT if stack.transposed else part).contiguous()
            tensors[f"{site.name}.{stack.parameter}"] = (
                part.flatten(0, 1) if site.layout.kind == "batched" else part
            )
    return tensors


def _standard_draft(
    plain: Any,
    names: Names,
    sites: list[Site],
    modules: dict[str, QuantizedModule],
    others: dict[str, Tensor],
    absent: set[str],
) -> Draft | None:
    """None if no standard convention holds the model so that transformers is right or refuses."""
    formats = {name: each.format for name, each in modules.items()}
    if not all(
        formats[site.name].dtype != "e5m2" and has_standard_layout(formats[site.name])
        for site in sites
    ):
        return None
    gpt_oss = all(takes_gpt_oss_convention(plain, site, formats[site.name]) for site in sites)
    parts: list[Part] = []
    for site in sites:
        own = (names.stacked_parts if gpt_oss else names.linear_parts)(site, formats[site.name])
        if not own:
            return None
        parts += own
    if _reordered(parts, modules):  # compressed-tensors has dropped its g_idx.
        return None
    try:
        on_meta = names.revert({key: each.to("meta") for key, each in others.items()})
    except (RuntimeError, ValueError):  # A conversion joins one of them with a quantized weight.
        return None
    block = dividing_block(parts, cut=True)
    conventions: list[Convention] = []
    if all(part.format.name == "fp8-block" for part in parts):
        conventions.append(BlockFp8((block, block)))
    scales = list(_scales(modules.values(), "fp8"))
    if gpt_oss:
        conventions.append(GptOss())
    elif plain.dtype != torch.float16 or all(
        map(_fit_fp16, itertools.chain(scales, _scales(modules.values(), "int4")))
    ):
        # Where transformers renames FP32 scales, it makes FP32 weights of them.
        exact = all(torch.equal(each.to(plain.dtype).float(), each) for each in scales)
        dtype = plain.dtype if exact else torch.float32
        conventions.append(CompressedTensors((block, block), dtype, largest_group(parts)))
    dtypes = {
        name: each.scales_dtype(each.WEIGHTS[0])
        for name, each in modules.items()
        if each.format.name == "int4"
    }
    drafts = (
        Draft(plain, each, parts, sites, on_meta, absent, scale_dtypes=dtypes)
        for each in conventions
    )
    return next(filter(None, map(Draft.safe_for_transformers, drafts)), None)


def _reordered(parts: list[Part], modules: dict[str, QuantizedModule]) -> frozenset[str]:
    return frozenset(
        part.name
        for part in parts
        if column_order(modules[part.site.name], part.weight) is not None
    )


def _scales(modules: Iterable[QuantizedModule], kind: str) -> Iterator[Tensor]:
    """Of each weight whose format starts with `kind`, with a row for each matrix."""
    for module in modules:
        for weight in module.WEIGHTS * module.format.name.startswith(kind):
            whole = module._weight(weight).in_standard_order()
            assert whole.scale_inv is not None
            matrices = whole.shape[:-2].numel() if whole.scale_inv.numel() > 1 else 1
            yield whole.scale_inv.reshape(matrices, -1).float()


def _fit_fp16(scales: Tensor) -> bool:
    """compressed-tensors casts scales to the model's dtype, where small ones underflow."""
    sizes, errors = (each.norm(dim=1) for each in (scales, scales.half().float() - scales))
    # The last term passes the scales of a matrix of zeros.
    return bool((errors <= 0.01 * sizes + 1e-10).all())


def _tensors_of(draft: Draft, part: Part, module: QuantizedModule) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    real_rows, real_columns = module.real_part(part.weight)
    folded, columns = row_order(module, part.weight), column_order(module, part.weight)
    for expert in part.experts:
        rows = Encoded.of(module.matrix(part.weight, expert))
        rows = rows if folded is None else rows[of_expert(folded, expert).argsort()]
        rows = rows[real_rows][part.start : part.stop]
        rows = dataclasses.replace(rows, codes=rows.codes[:, real_columns])
        found = draft.convention.row_parts(part.name, rows, part.format)
        found |= draft.convention.matrix_parts(part.name, rows, part.format, rows.rows)
        if columns is not None:
            found |= Native.reordered_parts(part.name, rows, of_expert(columns, expert))
        stack = [len(part.experts)] * (part.expert is None)
        tensors = tensors or {
            key: each.new_empty((*stack, *each.shape), device="cpu") for key, each in found.items()
        }
        for key, each in found.items():
            (tensors[key][expert] if stack else tensors[key]).copy_(each)
    return tensors
