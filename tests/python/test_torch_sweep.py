"""A sample of the sweep over architectures; `python tests/python/sweep.py` runs them all."""

import random

import pytest
import sweep
import tiny_models
import transformers

#: Each was once converted, replaced or saved wrongly.
PAST_FAULTS = [
    ("biogpt", "nvfp4"),
    ("deepseek_v32", "fp8-block"),
    ("falcon", "nvfp4"),
    ("gpt2", "fp8-block"),
    ("gpt_oss", "mxfp4"),
    ("llama4_text", "fp8-block"),
    ("mamba", "fp8-row"),
    ("phimoe", "fp8-row"),
    ("qwen3_moe", "nvfp4"),
    ("roberta", "fp8-row"),
    ("sarvam_moe", "fp8-block"),
    ("t5", "nvfp4"),
    ("whisper", "fp8-row"),
]
SAMPLE = list(
    zip(random.Random(0).sample(tiny_models.KINDS, 6), ["fp8-block", "nvfp4"] * 3, strict=True)
)


@pytest.mark.parametrize(("kind", "format"), PAST_FAULTS + SAMPLE)
def test_a_model_is_replaced_saved_converted_and_loaded_rightly(kind, format):
    if kind not in transformers.CONFIG_MAPPING:
        pytest.skip("needs a later transformers")
    outcomes = list(sweep.check(kind, format))
    assert [each.split()[0].rstrip(",:") for each in outcomes] == ["saved", "converted"], outcomes
    assert "raises" not in outcomes[1].partition(":")[0]
