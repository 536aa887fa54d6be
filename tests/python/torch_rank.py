"""One rank of test_torch_distributed.py. Usage: FOLDER RANK."""

import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

import tilecast
from tilecast.torch import distributed


def run(job):
    """Takes this rank's part of the job."""
    results = {"amax": distributed.reduce_amax(job["history"][:, 0])}
    results["quantized"] = [distributed.quantize(*each) for each in job["shards"]]
    results["outputs"] = [
        distributed.ExpertParallel(experts)(*inputs) for experts, inputs in job["layers"]
    ]
    try:
        distributed.ExpertParallel(job["misplaced"])
    except tilecast.InvalidArgumentError as error:
        results["refusal"] = str(error)
    return results


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(sys.argv[2])
    dist.init_process_group("gloo", (folder / "store").as_uri(), timedelta(minutes=5), 2, rank)
    torch.save(
        run(torch.load(folder / f"job{rank}", weights_only=False)), folder / f"results{rank}"
    )
    dist.destroy_process_group()
