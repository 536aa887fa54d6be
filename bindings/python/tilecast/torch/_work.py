"""What an op does on its first call with given shapes, which a plan then repeats with no Python."""

from collections.abc import Callable
from functools import partial
from typing import TypeVarTuple

import torch
from torch import Tensor

from .. import _abi, _native
from ._buffers import has_own_memory, plain

Arguments = TypeVarTuple("Arguments")

#: The allocation of Inductor's code, which skips the dispatcher. PyTorch does not promise it.
_empty_on_current_gpu = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)
#: Lets autograd notice that a tensor which it saved has changed.
_mark_written = torch._C._increment_version

new_plans = partial(_native.Plans, torch, has_own_memory, _mark_written)
plans = new_plans()


class Work:
    """An op's calls into the library, on the device and stream of `beside`.

    An op may depend on its plain arguments and on its tensors' dtypes, shapes, strides and
    alignment up to 16 bytes, but not on their addresses or contents. Its results must be new
    tensors. If PyTorch writes to any tensor after the op has made it, or after a call, the op
    clears `repeatable`; copies of arguments are noticed without that.
    """

    def __init__(self, beside: Tensor) -> None:
        if beside.is_cuda:
            self.device = beside.get_device()
            # torch.cuda.current_stream() would take longer than the launch.
            self.stream = torch._C._cuda_getCurrentRawStream(self.device)
        else:
            self.device, self.stream = _abi.EMULATOR, 0
        self.repeatable = True
        self._beside = beside
        #: Keeps copies alive, so that no later tensor gets the address of one.
        self._described: list[object] = []
        self.temporaries: list[Tensor] = []
        self.written: list[Tensor] = []
        #: Of a user's kernel: its program's scalars; and for each number among its arguments, the
        #: scalars that take it, or None if it is a constant.
        self.scalars: list[float] = []
        self.uses_of_numbers: list[list[int] | None] = []

    def call(self, function: Callable[[int, *Arguments, int], None], *given: *Arguments) -> None:
        function(self.device, *given, self.stream)
        self._described.append(given)

    def scratch(self, size: int, dtype: torch.dtype) -> Tensor:
        """From PyTorch, whose allocator knows about streams and graphs."""
        self.temporaries.append(self._beside.new_empty(size, dtype=dtype))
        return self.temporaries[-1]

    def add_workspace(self, config: _abi.Config, size: int) -> None:
        if size:
            memory = self.scratch(size, torch.uint8)
            config.append((_abi.OPTIONS["workspace"], plain("workspace", memory)))

    def wrote(self, *arguments: Tensor) -> None:
        _mark_written(arguments)
        self.written += arguments

    def needs(
        self, results: list[Tensor]
    ) -> tuple[list[Tensor], list[Callable[[], Tensor]], object] | None:
        """The new tensors and functions that allocate their likes, if there can be a plan.

        Those serve only while the last item, unless it is None, gives this device.
        """
        if not (self.repeatable and self._described):
            return None
        made, current_gpu = results + self.temporaries, None
        if _empty_on_current_gpu and self.device >= 0 and self.device == torch._C._cuda_getDevice():
            current_gpu = torch._C._cuda_getDevice

        def allocator(t: Tensor) -> Callable[[], Tensor]:
            if _empty_on_current_gpu and current_gpu:
                return partial(_empty_on_current_gpu, tuple(t.shape), t.stride(), t.dtype)
            return partial(torch.empty_strided, t.shape, t.stride(), dtype=t.dtype, device=t.device)

        return made, [*map(allocator, made)], current_gpu
