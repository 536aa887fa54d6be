"""One rank of vLLM: `vllm_rank.py FOLDER RANK RANKS`.

vLLM builds and loads its own layers, with the plug-in that it finds installed.
"""

import importlib.util
import sys
import traceback
from pathlib import Path

import torch
from torch.utils._pytree import tree_map_only


def use_bare_platform():
    """It needs none of vLLM's compiled code, and lets ranks share a GPU, as NCCL does not."""
    # Importing vLLM looks for a GPU through this, and then loads the compiled code.
    sys.modules["vllm.third_party.pynvml"] = None
    from vllm import platforms

    del sys.modules["vllm.third_party.pynvml"]

    class BarePlatform(platforms.Platform):
        _enum = platforms.PlatformEnum.OOT
        device_name = device_type = "cuda" if torch.cuda.is_available() else "cpu"
        dispatch_key = device_type.upper()
        dist_backend = "gloo"

        @classmethod
        def get_attn_backend_cls(cls, *_, **__):
            return "vllm.v1.attention.backends.flex_attention.FlexAttentionBackend"

        @classmethod
        def check_and_update_config(cls, config):
            config.compilation_config.custom_ops = ["none"]

    platforms.current_platform = BarePlatform()


def main(folder, rank, ranks):
    is_compiled = any(Path(importlib.util.find_spec("vllm").origin).parent.glob("_C*.so"))
    if not (is_compiled and torch.cuda.device_count() and ranks == 1):
        use_bare_platform()
    from vllm.plugins import load_general_plugins

    load_general_plugins()
    results = {"start": {"loads_kernels": "tilecast.torch" in sys.modules}}
    import vllm_jobs

    vllm_jobs.start(folder, rank, ranks)
    for name, (job, options) in torch.load(folder / "jobs", weights_only=False).items():
        try:
            found = getattr(vllm_jobs, job)(**options)
            results[name] = tree_map_only(torch.Tensor, torch.Tensor.cpu, found)
        except Exception as error:
            results[name] = {"error": str(error), "trace": traceback.format_exc()}
        # Each time, so that a crash costs only the later jobs.
        torch.save(results, folder / f"partial{rank}")
        (folder / f"partial{rank}").replace(folder / f"results{rank}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
