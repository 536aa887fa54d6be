"""The plug-in behind `vllm serve MODEL --quantization tilecast`. docs/serving.md describes it."""


def register() -> None:
    """vLLM calls this in each of its processes, through the package's entry point."""
    from vllm.model_executor.layers.quantization import register_quantization_config

    from ._config import NAME, TilecastConfig

    register_quantization_config(NAME)(TilecastConfig)
