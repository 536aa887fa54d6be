"""A module's weights in its buffers: repacked on a GPU, and in the standard order elsewhere."""

import contextlib
import copy
import threading
from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor, nn

from ...formats import Format
from .._buffers import ROW_ALIGNMENT, dense_copy, row_stride
from .._ops import is_eager
from .._quantized import QuantizedTensor, repacked

#: On the emulator it would take long, and the weights are mostly on their way to a GPU or a file.
REPACKING_DEVICES = ("cuda",)
FIRST_CALLS = threading.Lock()


def alignment_of(buffer: str) -> int:
    return ROW_ALIGNMENT if buffer.endswith(("_codes", "_repacked_scales")) else 4


def needs_copy(part: Tensor | None, alignment: int) -> bool:
    """Whether each GEMM would have to copy it."""
    if part is None or not is_eager(part):
        return False
    pitch = 0 if part.is_contiguous() else row_stride(part)
    return pitch is None or (part.data_ptr() | pitch * part.itemsize) % alignment != 0


def as_buffer(part: Tensor) -> Tensor:
    """PyTorch can do little with its one-byte floats: gloo, for one, cannot send them."""
    return part.view(torch.uint8) if part.itemsize == 1 else part


def overwrite(target: QuantizedTensor, standard: QuantizedTensor) -> None:
    """Writes in place to repacked weights, but for their amax."""
    fresh = repacked(standard, target.order)
    for part in ("data", "scale_inv"):
        as_buffer(getattr(target, part)).copy_(as_buffer(getattr(fresh, part)))


def _has_room(codes: Tensor) -> bool:
    """Whether their device can spare a copy, as it may not for all of a model's weights."""
    if not (codes.is_cuda and is_eager(codes)):
        return True
    free, total = torch.cuda.mem_get_info(codes.device)
    free += torch.cuda.memory_reserved(codes.device) - torch.cuda.memory_allocated(codes.device)
    return free > 2 * codes.nbytes + total // 8


def _buffers_of(name: str, weight: QuantizedTensor) -> dict[str, Tensor | None]:
    """Those that differ between the orders."""
    is_standard, scales = weight.order == "standard", weight.scale_inv
    parts = {
        f"{name}_codes": weight.data,
        f"{name}_scale_inv": scales if is_standard else None,
        f"{name}_zero_point": weight.zero_point,
        # They are no numbers, so what casts a model's buffers, as FSDP does, has to pass them by.
        f"{name}_repacked_scales": None
        if is_standard or scales is None
        else scales.view(torch.uint8),
    }
    return {key: None if part is None else as_buffer(part) for key, part in parts.items()}


class WeightBuffers(nn.Module):
    """A weight NAME lies in the buffers NAME_codes, NAME_scale_inv, NAME_amax and NAME_zero_point.

    While it is repacked, NAME_repacked_scales takes the place of the scales and the zero points.
    """

    WEIGHTS: tuple[str, ...]
    format: Format
    #: What the weights' attributes have.
    weight_dtype: torch.dtype
    #: Of the parts that the buffers hold as bytes.
    _codes_dtype: torch.dtype
    _scales_dtype: torch.dtype
    _repacked_dtypes: dict[str, torch.dtype]
    #: That of the weights where they are repacked; "standard" if they never are.
    _order: str
    #: While a loader has yet to store the weights, they are in no state dict, and take no writes.
    _loading = False
    #: Whether a CUDA graph reads them in the standard order, so that they must keep it.
    _captured = False

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        # Assigning and loading come here too. safetensors maps tensors at multiples of 8 bytes.
        if isinstance(tensor, Tensor) and needs_copy(tensor, alignment_of(name)):
            tensor = dense_copy(tensor)
        super().register_buffer(name, tensor, persistent)
        self._replace({})

    def _replace(self, buffers: dict[str, Tensor | None]) -> None:
        """At once, for other threads. torch.export miscounts unless absent ones are last."""
        items = (self._buffers | buffers).items()
        self._buffers = dict(sorted(items, key=lambda item: (item[1] is None, item[0])))

    def _weight(self, name: str) -> QuantizedTensor:
        """It shares the buffers' memory, and so may be repacked."""
        buffers: dict[str, Any] = self._buffers
        scales, order = buffers[f"{name}_repacked_scales"], self._order
        if scales is not None:
            scales = scales.view(self._repacked_dtypes[name])
        else:
            scales, order = buffers[f"{name}_scale_inv"], "standard"
            if scales is not None and scales.dtype == torch.uint8:
                scales = scales.view(self._scales_dtype)
        data = buffers[f"{name}_codes"].view(self._codes_dtype)
        amax, zeros = buffers[f"{name}_amax"], buffers[f"{name}_zero_point"]
        return QuantizedTensor(
            self.format, self.weight_dtype, data, scales, amax, zero_point=zeros, order=order
        )

    @property
    def _has_own_scales(self) -> bool:
        """Repacked experts cannot share a tensor-wide scale."""
        return self.format._scaling == "tensor" and self._order != "standard"

    def _empty(self) -> Tensor:
        codes: Tensor = getattr(self, f"{self.WEIGHTS[0]}_codes")
        return codes.new_empty(0, dtype=self.weight_dtype)

    def scales_dtype(self, name: str) -> torch.dtype:
        """In INT4 each weight may have its own."""
        scales = self._weight(name).scale_inv
        return torch.float32 if scales is None else scales.dtype

    def _rounds_scales(self, name: str, dtype: torch.dtype) -> bool:
        """Whether a weight in INT4 could not hold scales of `dtype`."""
        own = self.scales_dtype(name)
        return self.format._scaling == "integer" and own not in (dtype, torch.float32)

    def _hold(self, name: str, weight: QuantizedTensor) -> None:
        self._replace(_buffers_of(name, weight))

    def _is_repacked(self, name: str) -> bool:
        return self._buffers[f"{name}_repacked_scales"] is not None

    def _operand(self, name: str) -> QuantizedTensor:
        """Unpickling, and accelerate's moves, leave it to a first call to repack the weights."""
        if self._order != "standard" and not self._is_repacked(name):
            codes = getattr(self, f"{name}_codes")
            if is_eager(codes) and codes.is_cuda and torch.cuda.is_current_stream_capturing():
                self._captured = True
            elif is_eager(codes):
                with FIRST_CALLS:
                    self._repack()
        return self._weight(name)

    def _repack(self) -> None:
        """Not in place, since the buffers may be the memory of a user's tensors."""
        if self._order == "standard" or self._loading or self._captured:
            return
        for name in self.WEIGHTS:
            codes = getattr(self, f"{name}_codes")
            if codes.device.type not in REPACKING_DEVICES or self._is_repacked(name):
                continue
            weight = self._weight(name)
            if getattr(weight.scale_inv, "device", None) == codes.device:
                self._repacked_dtypes = self._repacked_dtypes | {name: self.scales_dtype(name)}
                with torch.inference_mode(codes.is_inference()):
                    weight = repacked(weight, self._order)
                    self._replace(_buffers_of(name, weight) | {f"{name}_amax": weight.amax})

    def _restore(self) -> None:
        for name in filter(self._is_repacked, self.WEIGHTS):
            with torch.inference_mode(getattr(self, f"{name}_codes").is_inference()):
                self._hold(name, self._weight(name).in_standard_order())

    def _prepare_move(self, device: torch.device) -> None:
        self._captured &= device == getattr(self, f"{self.WEIGHTS[0]}_codes").device
        if device.type not in REPACKING_DEVICES:
            self._restore()

    @contextlib.contextmanager
    def _in_standard_order(self) -> Iterator[None]:
        """What is written meanwhile gets into the memory that a captured graph reads."""
        held = {name: self._weight(name) for name in filter(self._is_repacked, self.WEIGHTS)}
        keys = (key for name, weight in held.items() for key in _buffers_of(name, weight))
        buffers = {key: self._buffers[key] for key in keys}
        try:
            self._restore()
            yield
            for name, weight in held.items():
                overwrite(weight, self._weight(name))
        finally:
            self._replace(buffers)

    def _standard_buffers(self) -> dict[str, Tensor | None]:
        """Repacked weights are copied: on their device, or if that is nearly full, to the host.

        So are all their parts, or a later load would change some and leave the others.
        """
        buffers = dict(self._buffers)
        for name in filter(self._is_repacked, self.WEIGHTS):
            stays = _has_room(getattr(self, f"{name}_codes"))
            for key, part in _buffers_of(name, self._weight(name).in_standard_order()).items():
                buffers[key] = part if part is None or stays else part.cpu()
            for key in (f"{name}_amax", f"{name}_row_amax", f"{name}_column_order"):
                if (part := buffers[key]) is not None:
                    buffers[key] = part.to(part.device if stays else "cpu", copy=True)
        return buffers

    def __getstate__(self) -> dict[str, Any]:
        # A repacked order may differ in the next release.
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        return state | {"_buffers": self._standard_buffers(), "_captured": False}

    def __copy__(self) -> Self:
        return self._with_state(object.__new__(type(self)), None)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self)] = object.__new__(type(self))
        return self._with_state(memo[id(self)], memo)

    def _with_state(self, new: Self, memo: dict[int, Any] | None) -> Self:
        """A copy keeps the weights' order."""
        state = nn.Module.__getstate__(self)
        vars(new).update(state if memo is None else copy.deepcopy(state, memo))
        return new
