"""One rank of test_torch_distributed.py. Usage: FOLDER RANK."""

import copy
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

import tilecast
from tilecast.torch import distributed, training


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


def train(job):
    """Gives the gradients of an MLP under DDP and FSDP2, and those of experts in parallel."""
    from torch.distributed.fsdp import fully_shard

    x, ids, shares, gradient = job["inputs"]
    replicated, sharded = job["mlp"], copy.deepcopy(job["mlp"])
    mesh = dist.init_device_mesh(x.device.type, (2,))
    for layer in sharded[::2]:
        fully_shard(layer, mesh=mesh)
    results = {}
    for name, model in (
        ("ddp", torch.nn.parallel.DistributedDataParallel(replicated)),
        ("fsdp", fully_shard(sharded, mesh=mesh)),
    ):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for _ in range(2):
            optimizer.zero_grad()
            with training.reuse_weights(model):
                model(x).backward(gradient)
            optimizer.step()
        results[name] = [getattr(p.grad, "_local_tensor", p.grad) for p in model.parameters()]
    for name, options in (("trained", {"train": True}), ("frozen", {})):
        experts = distributed.ExpertParallel.from_module(job["experts"], "bf16", **options)
        leaves = [x.clone().requires_grad_(), shares.clone().requires_grad_()]
        output = experts(leaves[0], ids, leaves[1])
        leaves += [each for each in experts.parameters() if each.requires_grad]
        results[name] = [output.detach(), *torch.autograd.grad(output, leaves, gradient)]
    return results


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(sys.argv[2])
    dist.init_process_group("gloo", (folder / "store").as_uri(), timedelta(minutes=5), 2, rank)
    job = torch.load(folder / f"job{rank}", weights_only=False)
    torch.save((train if "mlp" in job else run)(job), folder / f"results{rank}")
    dist.destroy_process_group()
