"""One rank of vLLM, without its compiled code: `vllm_rank.py FOLDER RANK RANKS`.

vLLM builds and loads its own layers, with the plug-in that it finds installed.
"""

import sys
import traceback
from pathlib import Path

import torch
import vllm.platforms
from vllm.platforms.interface import Platform, PlatformEnum
from vllm.plugins import load_general_plugins


class BarePlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = device_type = "cuda" if torch.cuda.is_available() else "cpu"
    dispatch_key = device_type.upper()
    dist_backend = "gloo"

    @classmethod
    def get_attn_backend_cls(cls, *_, **__):
        return "vllm.v1.attention.backends.flex_attention.FlexAttentionBackend"

    @classmethod
    def check_and_update_config(cls, config):
        config.compilation_config.custom_ops = ["none"]


def main(folder, rank, ranks):
    vllm.platforms.current_platform = BarePlatform()
    load_general_plugins()
    results = {"start": {"loads_kernels": "tilecast.torch" in sys.modules}}
    import vllm_jobs

    vllm_jobs.start(folder, rank, ranks)
    for name, (job, options) in torch.load(folder / "jobs", weights_only=False).items():
        try:
            results[name] = getattr(vllm_jobs, job)(**options)
        except Exception as error:
            results[name] = {"error": str(error), "trace": traceback.format_exc()}
    torch.save(results, folder / f"results{rank}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
