"""What a model's layers share while vLLM builds and loads them."""

import dataclasses
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NoReturn

import torch
from torch import Tensor
from vllm.config import get_current_vllm_config

from ..errors import FileError, InvalidArgumentError, UnsupportedError
from ..formats import Format
from ..kernels import preparing
from ..torch._checkpoints.convention import Convention
from ..torch._checkpoints.files import Entry
from ..torch._checkpoints.native import Native
from ..torch._checkpoints.stored import Stored
from ..torch.modules._operands import Activations, check_activations, takes_activations
from ._config import LOGGER, NAME

#: The load formats whose tensors stay valid, most as mappings of the files.
HELD_FORMATS = ("auto", "hf", "safetensors", "mistral", "pt", "npcache")
#: Those that may reuse a tensor's memory for the next.
COPIED_FORMATS = ("fastsafetensors", "instanttensor", "runai_streamer")
#: What any convention stores for a matrix, and the axis along its rows, which some models reorder.
PARTS = {
    **dict.fromkeys(("weight", "weight_packed", "weight_scale", "weight_scale_inv"), 0),
    **dict.fromkeys(("weight_zero_point", "weight_amax"), 0),
    **dict.fromkeys(("qweight", "qzeros", "scales"), 1),
    **dict.fromkeys(("weight_global_scale", "weight_scale_2", "weight_shape", "scale")),
    **dict.fromkeys(("g_idx", "weight_g_idx", "pre_quant_scale", "activation_scale")),
    **dict.fromkeys(("input_scale", "input_global_scale", "input_zero_point")),
}


class Loading:
    def __init__(self, convention: Convention, mappers: Sequence[Any]) -> None:
        config = get_current_vllm_config()
        self.convention = convention
        for mapper in mappers:
            if isinstance(own := self.convention, Native):
                formats, int4 = mapper.apply_dict(own.formats), mapper.apply_dict(own.int4)
                self.convention = dataclasses.replace(own, formats=formats, int4=int4)
        self.load_format = str(config.load_config.load_format)
        self.model_type: str = (
            config.model_config.hf_config.model_type if config.model_config else ""
        )
        offload = config.offload_config
        self.prefetches = (
            offload.offload_backend == "prefetch" or offload.prefetch.offload_group_size > 0
        )
        self.knows_load_format = self.load_format in (*HELD_FORMATS, *COPIED_FORMATS)
        if not self.knows_load_format:
            # The layers will be vLLM's, but the key of its compile cache lacks the load format.
            config.additional_config[f"{NAME}-load-format"] = self.load_format
        self._activations = _activations_in(config.additional_config)
        self.most_tokens: int = config.scheduler_config.max_num_batched_tokens
        self._unloaded: weakref.WeakSet[Any] = weakref.WeakSet()
        self._reported: set[str] = set()
        self._compiler = ThreadPoolExecutor()
        self._prepared: dict[Any, Future[None]] = {}

    def activations_for(self, format: Format) -> Activations | None:
        wanted = self._activations
        return wanted if wanted and takes_activations(format, wanted) else None

    def hold(self, tensor: Tensor) -> Tensor:
        return tensor.to("cpu", copy=self.load_format not in HELD_FORMATS)

    def read(self, tensors: Mapping[str, Tensor], names: Sequence[str]) -> dict[str, Stored]:
        """The weights and biases that the tensors make up, which may have only those names."""
        found = self.convention.read({key: Entry.of(each) for key, each in tensors.items()})
        if strays := found.keys() - set(names):
            raise FileError(f"the checkpoint's {min(strays)} is part of no weight that it has")
        return found

    def report(self, message: str, *, warns: bool = False) -> None:
        """Once for all the layers that differ only in their numbers."""
        message = re.sub(r"(?<=\.)\d+(?=\.)", "*", message)
        if message not in self._reported:
            self._reported.add(message)
            (LOGGER.warning if warns else LOGGER.info)("%s", message)

    def expect(self, method: object) -> None:
        self._unloaded.add(method)

    def finish(self, method: object) -> None:
        """The last layer waits for all the kernels."""
        self._unloaded.discard(method)
        if not self._unloaded:
            for each in self._prepared.values():
                each.result()

    def prepare(
        self,
        module: torch.nn.Module,
        call: Callable[[], object],
        settings: Sequence[object],
        most_tokens: int,
    ) -> None:
        """Compiles for any batch while later layers load, unless an earlier one was alike."""
        tensors = [*module.named_buffers(), *module.named_parameters()]
        key = repr(module), *((name, each.shape, each.dtype) for name, each in tensors), *settings
        device = tensors[0][1].device

        def compile_all() -> None:
            number: Any = device.index if device.type == "cuda" else "cpu"
            if device.type == "cuda":  # A new thread starts on the first GPU, another rank's.
                torch.cuda.set_device(device)
            with torch.no_grad(), preparing(most_tokens, device=number):
                call()

        if key not in self._prepared:
            if device.type == "cuda":  # The call is on another stream.
                torch.cuda.synchronize(device)
            self._prepared[key] = self._compiler.submit(compile_all)


def refuse_reloading(prefix: str) -> NoReturn:
    raise UnsupportedError(f"tilecast has repacked {prefix}, and cannot load new weights into it")


def _activations_in(additional_config: Any) -> Activations | None:
    options = additional_config.get(NAME, {}) if isinstance(additional_config, dict) else {}
    if not isinstance(options, dict) or options.keys() - {"activations"}:
        raise InvalidArgumentError(
            f"--additional-config has {options!r} for {NAME}, but takes only a table with "
            '"activations"'
        )
    activations: Activations | None = options.get("activations")
    check_activations("vllm", activations)
    return activations
