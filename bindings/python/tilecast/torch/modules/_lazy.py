"""A quantized weight, as a parent sees it that reads it in place of calling its module."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ...errors import UnsupportedError

_SET_DATA = Tensor.data.__set__  # type: ignore[attr-defined]
#: These look at a tensor's memory without the dispatcher.
_NEED_VALUES = (Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__repr__)
_NEED_MEMORY = (Tensor.data_ptr, Tensor.untyped_storage)


class LazyWeight(Tensor):
    """Its dtype, shape and device cost nothing. Any other use dequantizes it first.

    A write, through a view too, quantizes the weight again.
    """

    # Keeps transformers from drawing random values for it.
    _is_hf_initialized = True

    _like: Tensor
    _read: Callable[[], Tensor]
    _write: Callable[[Tensor], None]
    _view: Callable[[Tensor], Tensor]

    def __new__(
        cls,
        like: Tensor,
        device: torch.device,
        read: Callable[[], Tensor],
        write: Callable[[Tensor], None],
        view: Callable[[Tensor], Tensor] = lambda whole: whole,
    ) -> "LazyWeight":
        """`like` is on the meta device, and `view` leads from the whole weight to this tensor."""
        self = Tensor._make_wrapper_subclass(
            cls, like.shape, like.stride(), like.storage_offset(), dtype=like.dtype, device=device
        )
        self._like, self._read, self._write, self._view = like, read, write, view
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.clone().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()

    # That there is one also keeps nn.TransformerEncoderLayer off its fused path.
    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _NEED_MEMORY:
            raise UnsupportedError(
                "tilecast.torch: a quantized weight has no memory that holds its values; pass its "
                "clone(), or name its module in `skip`"
            )
        with torch._C.DisableTorchFunctionSubclass():
            if func == _SET_DATA:
                args[0].copy_(args[1])
                return None
            if func in _NEED_VALUES:
                args = (args[0].clone(), *args[1:])
            return func(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        # In inference mode, ops that may or may not give a view arrive whole.
        if func.is_view and (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        if func.is_view and isinstance(args[0], cls):
            return args[0]._viewed(lambda tensor: func(tensor, *args[1:], **kwargs))

        wholes: dict[Any, Tensor] = {}

        def values(lazy: LazyWeight) -> Tensor:
            if lazy._read not in wholes:
                wholes[lazy._read] = lazy._read().contiguous()
            return lazy._view(wholes[lazy._read])

        result = func(*tree_map_only(cls, values, args), **tree_map_only(cls, values, kwargs))
        names = (argument.name for argument in func._schema.arguments)
        given = dict(zip(names, args, strict=False)) | kwargs
        for argument in func._schema.arguments:
            if argument.is_write:
                tree_map_only(
                    cls, lambda lazy: lazy._write(wholes[lazy._read]), given.get(argument.name)
                )
        return result

    def _viewed(self, view: Callable[[Tensor], Any]) -> Any:
        def lazy(like: Tensor, pick: Callable[[Any], Tensor]) -> LazyWeight:
            return LazyWeight(
                like, self.device, self._read, self._write, lambda all: pick(view(self._view(all)))
            )

        likes = view(self._like)
        if isinstance(likes, Tensor):
            return lazy(likes, lambda only: only)
        return [lazy(like, itemgetter(at)) for at, like in enumerate(likes)]
