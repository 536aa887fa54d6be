"""transformers loads what `tilecast quantize` makes of a model."""

import subprocess
import sys

import pytest
import torch
import transformers
from torch_models import qwen3_moe
from torch_support import relative_error


# transformers misreads NVFP4 experts, so that model's one layer is dense.
@pytest.mark.parametrize(
    ("options", "changes", "error"),
    [
        (["fp8-block"], {}, 0.03),
        (["fp8-block", "--stored-block", "64"], {"moe_intermediate_size": 192}, 0.03),
        (["fp8-row"], {"tie_word_embeddings": True}, 0.03),
        (["nvfp4"], {"mlp_only_layers": [0]}, 0.1),
    ],
)
def test_transformers_restores_the_weights(tmp_path, options, changes, error):
    if "fp8-block" not in options:
        pytest.importorskip("compressed_tensors")
    original, source, output = qwen3_moe("cpu", **changes), tmp_path / "in", tmp_path / "out"
    original.save_pretrained(source, max_shard_size="100KB")
    subprocess.run(
        [sys.executable, "-m", "tilecast", "quantize", source, output, "--format", *options],
        check=True,
    )

    config = transformers.AutoConfig.from_pretrained(output)
    config.quantization_config["dequantize"] = True
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(
        output, config=config, output_loading_info=True
    )
    assert not any(loading.values())
    restored = model.state_dict()
    for name, weight in original.state_dict().items():
        if "_proj" in name:
            assert error / 2 < relative_error(restored[name], weight) < error, name
        else:
            assert torch.equal(restored[name], weight), name
