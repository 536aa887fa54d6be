"""What an op does on its first call with given shapes, noted so that later calls skip Python."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVarTuple

import torch
from torch import Tensor

from .. import _abi, _native
from ..errors import InvalidArgumentError
from ._buffers import has_own_memory, plain

Arguments = TypeVarTuple("Arguments")

#: The allocation of Inductor's code, which skips the dispatcher. PyTorch does not promise it.
_empty_on_current_gpu = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)
#: Lets autograd notice that a tensor which it saved has changed.
_mark_written = torch.autograd.graph.increment_version


def new_repeats() -> _native.Repeats:
    return _native.Repeats(Tensor, torch.nn.Parameter, torch.dtype, has_own_memory, _mark_written)


repeats = new_repeats()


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
        elif beside.is_cpu:
            self.device, self.stream = _abi.EMULATOR, 0
        else:
            raise InvalidArgumentError(
                f"tilecast.torch: a tensor is on {beside.device}, but must be on cuda or cpu"
            )
        self.repeatable = True
        self._beside = beside
        self._calls: list[_native.Call | None] = []
        #: Keeps copies alive, so that no later tensor gets the address of one.
        self._described: list[object] = []
        self._scratch: list[Tensor] = []
        self._written: list[Tensor] = []

    def call(
        self, function: Callable[[int, *Arguments, int], _native.Call | None], *given: *Arguments
    ) -> None:
        self._calls.append(function(self.device, *given, self.stream))
        self._described.append(given)

    def scratch(self, size: int, dtype: torch.dtype) -> Tensor:
        """From PyTorch, whose allocator knows about streams and graphs."""
        self._scratch.append(self._beside.new_empty(size, dtype=dtype))
        return self._scratch[-1]

    def add_workspace(self, config: _abi.Config, size: int) -> None:
        if size:
            memory = self.scratch(size, torch.uint8)
            config.append((_abi.OPTIONS["workspace"], plain("workspace", memory)))

    def wrote(self, *arguments: Tensor) -> None:
        _mark_written(arguments)
        self._written += arguments

    def keep(self, op: str, arguments: tuple[Any, ...], results: list[Tensor]) -> None:
        calls = [call for call in self._calls if call is not None]
        if not (self.repeatable and calls and calls == self._calls):
            return
        made = results + self._scratch
        allocators: list[Callable[[], Tensor]]
        if _empty_on_current_gpu and self.device >= 0 and self.device == torch._C._cuda_getDevice():
            current_gpu = torch._C._cuda_getDevice
            allocators = [
                partial(_empty_on_current_gpu, tuple(t.shape), t.stride(), t.dtype) for t in made
            ]
        else:
            current_gpu = None
            allocators = [
                partial(torch.empty_strided, t.shape, t.stride(), dtype=t.dtype, device=t.device)
                for t in made
            ]
        repeats.keep(
            op,
            arguments,
            device=self.device,
            calls=calls,
            made=made,
            results=len(results),
            written=self._written,
            allocators=allocators,
            current_gpu=current_gpu,
        )
