"""A module's weights in state dicts, which have them in the standard order."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ...errors import Error, InvalidArgumentError
from ...formats import Format, _recipe_of, _stored_format
from .._buffers import PAIRED, PLAIN_FORMATS
from ._buffers import WeightBuffers, as_buffer
from ._reordering import load_orders, orders_in, stored_orders


def _regrouped(scales: Tensor, shape: torch.Size) -> Tensor:
    """A stack's scales may have the rows of all its matrices in one dimension."""
    fewer, more = sorted((scales.shape, shape), key=len)
    same_rows = len(fewer) < 2 or (len(fewer) < len(more) and fewer[-1] == more[-1])
    return scales.reshape(shape) if same_rows and fewer.numel() == more.numel() else scales


class StoredWeights(WeightBuffers):
    #: Whether the weights' attributes are [k, n], as in the module that this one replaces.
    transposed = False

    @contextlib.contextmanager
    def weights_hidden(self) -> Iterator[None]:
        """A state dict then lacks them, and so makes no copies of repacked ones."""
        before, self._loading = self._loading, True
        try:
            yield
        finally:
            self._loading = before

    @property
    def stored_codes_dtype(self) -> torch.dtype:
        """A state dict has FP4 as bytes, as checkpoints do."""
        return torch.uint8 if self._codes_dtype in PAIRED else self._codes_dtype

    @property
    def _stores_transposed(self) -> bool:
        """With no scales, nothing would tell a square weight from the replaced module's own."""
        return self.transposed and len(self.WEIGHTS) == 1 and not self.format._scaling

    def stored_codes(self, name: str) -> Tensor:
        """A view of the codes as a state dict has them."""
        codes: Tensor = getattr(self, f"{name}_codes").view(self.stored_codes_dtype)
        return codes.mT if self._stores_transposed else codes

    def stored_activation(self) -> str:
        """Empty if there is none, or it is SwiGLU."""
        return ""

    def activation_entry(self, prefix: str) -> dict[str, Tensor]:
        """A state dict names it, so that no module takes the weights of another activation."""
        text = list(self.stored_activation().encode())
        return (
            {f"{prefix}activation": torch.tensor(text, dtype=torch.uint8, device="cpu")}
            if text
            else {}
        )

    def _stored_parts(self) -> Iterator[tuple[str, str, torch.dtype]]:
        """Each part's key in a state dict, its buffer, and its dtype there."""
        for name in self.WEIGHTS:
            yield name, f"{name}_codes", self.stored_codes_dtype
            yield f"{name}_scale_inv", f"{name}_scale_inv", self.scales_dtype(name)
            for part in (f"{name}_amax", f"{name}_row_amax"):
                yield part, part, torch.float32
            yield f"{name}_zero_point", f"{name}_zero_point", torch.uint8

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        buffers = {} if self._loading else self._standard_buffers()
        for key, buffer, dtype in self._stored_parts():
            if (part := buffers.get(buffer)) is not None:
                part = part.mT.contiguous() if self._stores_transposed else part
                destination[prefix + key] = part.view(dtype)
        if not self._loading:
            destination.update(stored_orders(buffers, prefix) | self.activation_entry(prefix))
        if self.format.definition:
            text = list(json.dumps(self.format.__getstate__()).encode())
            destination[f"{prefix}format"] = torch.tensor(text, dtype=torch.uint8, device="cpu")
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.pop(f"{prefix}placeholder", None)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # The hooks come before the weights, and so must not run again with the biases.
        hooks = self._load_state_dict_pre_hooks
        for hook in hooks.values():
            hook(state_dict, prefix, *rest)
        self._load_state_dict_pre_hooks = {}
        has_weights = any(prefix + key in state_dict for key, _, _ in self._stored_parts())
        assigns = rest[0].get("assign_to_params_buffers", False)
        in_place = has_weights and not assigns
        try:
            if has_weights and assigns:
                self._restore()
            with self._in_standard_order() if in_place else contextlib.nullcontext():
                self._load(state_dict, prefix, *rest)
        finally:
            self._load_state_dict_pre_hooks = hooks
        if assigns:
            self._repack()

    def _format_in(self, entry: Tensor | None, key: str) -> Format:
        """A custom format's codes mean what the stored programs say, so those come with them."""
        if entry is None and not self.format.definition:
            return self.format
        try:
            stored = entry is not None and _stored_format(key, json.loads(bytes(entry.tolist())))
        except (KeyError, TypeError, ValueError) as error:
            raise InvalidArgumentError(f"{key} is not a stored format: {error}") from None
        if not stored or _recipe_of(stored) != _recipe_of(self.format):
            raise InvalidArgumentError(
                f"{key} is {stored.name if stored else 'missing'}, but the module has "
                f"{self.format.name}, and takes only a format with the same dtypes and blocks"
            )
        return stored

    def _takes_other_scales(self, key: str, dtype: torch.dtype, assigns: bool) -> bool:
        """Those of INT4 may have another dtype, if nothing is rounded."""
        name = key.removesuffix("_scale_inv")
        is_plain = self.format._scaling == "integer" and name != key and dtype in PLAIN_FORMATS
        return is_plain and (assigns or not self._rounds_scales(name, dtype))

    def _load(self, state_dict: dict[str, Any], prefix: str, *report: Any) -> None:
        local_metadata, _, missing_keys, unexpected_keys, error_msgs = report
        parts = list(self._stored_parts())
        found = {key: state_dict[prefix + key] for key, _, _ in parts if prefix + key in state_dict}
        entry = state_dict.get(f"{prefix}activation")
        stored = "" if entry is None else bytes(entry.tolist()).decode(errors="replace")
        if found and stored != self.stored_activation():
            error_msgs.append(
                f"{prefix}activation is {stored or 'SwiGLU'}, but the module has "
                f"{self.stored_activation() or 'SwiGLU'}"
            )
            return
        try:
            entry = state_dict.get(f"{prefix}format")
            format = self._format_in(entry, f"{prefix}format") if found else self.format
            orders = orders_in(self, state_dict, prefix)
        except Error as error:
            error_msgs.append(str(error))
            return
        for key, buffer, _ in parts:
            if key in found and (own := getattr(self, buffer)) is not None:
                if self._has_own_scales and found[key].numel() == 1:
                    found[key] = found[key].reshape(1).expand(own.shape).contiguous()
                elif key not in self.WEIGHTS:
                    found[key] = _regrouped(found[key], own.shape)
                elif self._stores_transposed and found[key].ndim > 1:
                    found[key] = found[key].mT
        assigns = local_metadata.get("assign_to_params_buffers", False)
        for name in self.WEIGHTS if self.format._scaling == "integer" else ():
            if name in found and (f"{name}_zero_point" in found) != self.format.zero_point:
                # The same bits would mean other codes.
                state = "missing" if self.format.zero_point else "given"
                error_msgs.append(
                    f"{prefix}{name}_zero_point is {state}, but the module has {self.format}"
                    + f"; load it in one state dict with {prefix}{name}" * self.format.zero_point
                )
                return
        for key, buffer, dtype in parts:
            own = getattr(self, buffer)
            if key in found and self._takes_other_scales(key, found[key].dtype, assigns):
                dtype = found[key].dtype
            if key not in found:
                missing_keys += [prefix + key] * (own is not None and not key.endswith("row_amax"))
            elif found[key].dtype != dtype:
                # PyTorch would cast an unquantized weight to codes, and keep the old scales.
                error_msgs.append(
                    f"{prefix}{key} is {found[key].dtype}, but in {self.format.name} must be "
                    f"{dtype}; load unquantized weights before you replace the modules"
                )
                return
            elif own is None and not key.endswith("row_amax"):
                unexpected_keys.append(prefix + key)
                del found[key]
            elif own is not None and found[key].shape != own.shape:
                error_msgs.append(
                    f"{prefix}{key} has shape {list(found[key].shape)}, but needs {list(own.shape)}"
                )
                return
        self.format = format
        device = getattr(self, parts[0][1]).device
        for key, buffer, _ in parts:
            own = getattr(self, buffer)
            if key not in found:
                if key.endswith("_row_amax") and key.replace("_row_", "_") in found:
                    setattr(self, buffer, None)
            elif assigns or own is None:
                part = as_buffer(found[key].detach())
                setattr(self, buffer, part if assigns else part.to(device, copy=True))
            else:
                own.copy_(as_buffer(found[key].detach()))
        load_orders(self, orders, assigns)
        keys = {prefix + key for key in (*(key for key, _, _ in parts), *orders)}
        keys |= {f"{prefix}activation", f"{prefix}format"}
        rest = {key: value for key, value in state_dict.items() if key not in keys}
        if "placeholder" in self._parameters:
            rest[f"{prefix}placeholder"] = self._empty()
        super()._load_from_state_dict(rest, prefix, *report)
