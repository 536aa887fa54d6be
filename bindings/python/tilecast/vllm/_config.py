"""What vLLM asks of a quantization method. It loads no kernel code unless a user chose it."""

import functools
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from vllm.model_executor.layers.quantization import QUANTIZATION_METHODS, get_quantization_config
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig

from ..errors import UnsupportedError

if TYPE_CHECKING:
    from ..torch._checkpoints.convention import Convention
    from ._loading import Loading

NAME = "tilecast"
#: Only those below vLLM's own are shown.
LOGGER = logging.getLogger("vllm.tilecast")
#: vLLM rewrites these in the checkpoint's settings.
_RENAMED = {
    "gpt_oss_mxfp4": "mxfp4",
    **dict.fromkeys(("modelopt_fp4", "modelopt_mixed"), "modelopt"),
}


def _convention(settings: Mapping[str, Any]) -> "Convention":
    from ..torch._checkpoints import convention_of

    method = _RENAMED.get(settings.get("quant_method", ""))
    return convention_of({**settings, "quant_method": method} if method else settings)


def _vllms_method(settings: Mapping[str, Any], hf_config: Any) -> str:
    """The name that vLLM would choose for the checkpoint."""
    others = (get_quantization_config(name) for name in QUANTIZATION_METHODS if name != NAME)
    claims = (each.override_quantization_method(settings, None, hf_config) for each in others)
    return str(next(filter(None, claims), settings.get("quant_method", "")))


class TilecastConfig(QuantizationConfig):  # type: ignore[misc]
    def __init__(self, settings: Mapping[str, Any] | None = None) -> None:
        """Takes the checkpoint's `quantization_config`."""
        super().__init__()
        self.settings = dict(settings or {})
        self._model = ""
        self._hf_config: Any = None
        self._mappers: list[Any] = []
        self._loading: Loading | None = None

    def __getstate__(self) -> dict[str, Any]:
        state = {name: each for name, each in vars(self).items() if name != "vllms_own"}
        return state | {"_loading": None}

    def get_name(self) -> str:
        return NAME

    def get_supported_act_dtypes(self) -> list[torch.dtype]:
        return [torch.bfloat16, torch.float16]

    @classmethod
    def get_min_capability(cls) -> int:
        return 80

    @staticmethod
    def get_config_filenames() -> list[str]:
        return []

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TilecastConfig":
        return cls(config)

    @classmethod
    def override_quantization_method(
        cls, hf_quant_cfg: dict[str, Any], user_quant: str | None, hf_config: Any = None
    ) -> str | None:
        if user_quant != NAME:
            return None
        try:
            _convention(hf_quant_cfg)
            if str(getattr(hf_config, "model_type", "")).startswith("deepseek_v4"):
                raise UnsupportedError("this model multiplies by its layers' codes itself")
        except UnsupportedError as error:
            if not (own := _vllms_method(hf_quant_cfg, hf_config)):
                raise
            LOGGER.warning("tilecast leaves the whole model to vLLM's %s: %s", own, error)
            return own
        return NAME

    def maybe_update_config(
        self, model_name: str, hf_config: Any = None, revision: str | None = None
    ) -> None:
        self._hf_config, self._model = hf_config, model_name

    def apply_vllm_mapper(self, hf_to_vllm_mapper: Any) -> None:
        self._mappers.append(hf_to_vllm_mapper)

    def get_checkpoint_weight_mapper(self) -> Any:
        """vLLM's default drops g_idx."""
        from vllm.model_executor.models.utils import WeightsMapper

        return WeightsMapper()

    def get_cache_scale_mapper(self) -> Any:
        return (self.vllms_own or QuantizationConfig).get_cache_scale_mapper()

    def get_kv_cache_dtype(self, prefix: str) -> Any:
        return self.vllms_own and self.vllms_own.get_kv_cache_dtype(prefix)

    @property
    def weight_block_size(self) -> list[int] | None:
        """Some models read it."""
        return self.settings.get("weight_block_size")

    @functools.cached_property
    def vllms_own(self) -> Any:
        """The config that vLLM would have made, or None if it cannot read the checkpoint."""
        try:
            name = _vllms_method(self.settings, self._hf_config)
            own = get_quantization_config(name).from_config(self.settings)
        except (ValueError, NotImplementedError) as error:
            LOGGER.debug("vLLM alone could not serve this checkpoint: %s", error)
            return None
        own.maybe_update_config(self._model, hf_config=self._hf_config)
        for mapper in self._mappers:
            own.apply_vllm_mapper(mapper)
        own.packed_modules_mapping = self.packed_modules_mapping
        return own

    def get_quant_method(self, layer: torch.nn.Module, prefix: str) -> Any:
        from ._loading import Loading
        from ._methods import method_for

        if self._loading is None:
            self._loading = Loading(_convention(self.settings), self._mappers)
        return method_for(self, self._loading, layer, prefix)
