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
    return results | {"mixed": mix_experts(job, mesh)}


def mix_experts(job, mesh):
    """What DDP and FSDP2 make of ranks' own experts: an error, or whether those are unchanged."""
    from torch.distributed.fsdp import fully_shard

    def excluding(model):
        distributed.ExpertParallel.exclude_from_ddp(model)
        return torch.nn.parallel.DistributedDataParallel(model)

    even, found = copy.deepcopy(job["experts"]), []
    for parameter in even.parameters():
        parameter.data = parameter[:4]
    for wrap in (
        torch.nn.parallel.DistributedDataParallel,
        lambda model: fully_shard(model, mesh=mesh),
        excluding,
        lambda model: fully_shard(model, mesh=mesh, ignored_params={*model.experts.parameters()}),
    ):
        model = distributed.ExpertParallel.from_module(even, "bf16", train=True)
        before = model.experts.down_proj.clone()
        model = Block(model)
        try:
            wrap(model)(*job["inputs"][:3])
            found.append(torch.equal(model.experts.experts.down_proj, before))
        except tilecast.InvalidArgumentError as error:
            found.append(str(error))
    return found


class Block(torch.nn.Module):
    def __init__(self, experts):
        super().__init__()
        self.experts, self.gain = experts, torch.nn.Parameter(torch.ones(2).bfloat16())

    def forward(self, *inputs):
        return self.experts(*inputs) * self.gain[0]


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(sys.argv[2])
    dist.init_process_group("gloo", (folder / "store").as_uri(), timedelta(minutes=5), 2, rank)
    job = torch.load(folder / f"job{rank}", weights_only=False)
    torch.save((train if "mlp" in job else run)(job), folder / f"results{rank}")
    dist.destroy_process_group()
