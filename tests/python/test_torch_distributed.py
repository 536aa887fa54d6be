"""Two processes on loopback give what one process does."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch_models import qwen3_moe
from torch_support import assert_same_bytes, draw_routing, randn, relative_error

import tilecast.torch as tc
from tilecast.torch import distributed

SHARES = range(2), range(2, 5)


def run_ranks(folder, jobs):
    script, environment = (
        Path(__file__).with_name("torch_rank.py"),
        {**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
    )
    processes = []
    try:
        for rank, job in enumerate(jobs):
            torch.save(job, folder / f"job{rank}")
            words = [sys.executable, script, folder, str(rank)]
            processes.append(subprocess.Popen(words, env=environment))
        assert [process.wait() for process in processes] == [0] * len(jobs)
    finally:
        for process in processes:
            process.kill()
    return [torch.load(folder / f"results{rank}", weights_only=False) for rank in range(len(jobs))]


def test_two_ranks_match_one(tmp_path, device):
    original = qwen3_moe(device).model.layers[0].mlp.experts
    x, (ids, shares) = randn(10, 256, device=device), draw_routing(10, 5, device)
    x[8, 0] = 20
    ids[1], ids[2, 0], ids[9] = -1, 5, 3
    shards = [(format, cut) for format in ("fp8-tensor", "nvfp4", "fp8-group") for cut in (7, 0)]
    # Uneven tokens; a rank with none; a rank that gets none; one token; and no tokens at all.
    layers = [
        (format, cut, (x[:count], routed[:count], shares[:count]))
        for format in ("fp8-block", "nvfp4")
        for cut, count, routed in [
            (7, 10, ids),
            (0, 10, ids),
            (3, 10, ids % 2),
            (1, 1, ids),
            (0, 0, ids),
        ]
    ]

    def own(tensor, cut, rank):
        return tensor.tensor_split([cut])[rank]

    jobs = [
        {
            "history": torch.tensor([[1.0 + rank, 9], [4 - rank, 9]], device=device),
            "shards": [(own(x, cut, rank), format) for format, cut in shards],
            "layers": [
                (
                    tc.Experts.from_module(original, format, experts=SHARES[rank]),
                    [own(each, cut, rank) for each in inputs],
                )
                for format, cut, inputs in layers
            ],
            "misplaced": tc.Experts.from_module(original, "fp8-block"),
        }
        for rank in range(2)
    ]
    results = run_ranks(tmp_path, jobs)

    for rank, result in enumerate(results):
        assert result["amax"].tolist() == [2, 4]
        assert f"rank {rank} needs {SHARES[rank]}" in result["refusal"]
        for (format, cut), found in zip(shards, result["quantized"], strict=True):
            whole = tc.quantize(x, format)
            assert_same_bytes(found.dequantize(), own(whole.dequantize(), cut, rank))
            assert_same_bytes(found.amax, whole.amax)
    for index, (format, _, inputs) in enumerate(layers):
        found = torch.cat([result["outputs"][index] for result in results])
        expected = tc.Experts.from_module(original, format)(*inputs)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        # Each rank rounds its own sum to BF16, where one process rounds only the total.
        assert not len(found) or relative_error(found, expected) < 2**-8


def test_two_ranks_train_as_one(tmp_path):
    # gloo cannot shard tensors on a GPU.
    device, cut = "cpu", 16
    mlp = nn.Sequential(nn.Linear(256, 64), nn.GELU(), nn.Linear(64, 256)).bfloat16()
    tc.replace_modules(mlp, "fp8-block", train=True)
    experts = qwen3_moe(device).model.layers[0].mlp.experts.requires_grad_()
    x, gradient = randn(2, 27, 256, device=device)
    ids, shares = draw_routing(27, 5, device)
    ids[1] = -1
    inputs = [each.tensor_split([cut]) for each in (x, ids, shares, gradient)]
    own = [*zip(*inputs, strict=True)]
    results = run_ranks(tmp_path, [{"mlp": mlp, "experts": experts, "inputs": i} for i in own])

    optimizer = torch.optim.SGD(mlp.parameters(), lr=0.01)
    for _ in range(2):
        optimizer.zero_grad()
        for rows, *_, rows_gradient in own:
            mlp(rows).backward(rows_gradient / 2)
        optimizer.step()
    for at, parameter in enumerate(mlp.parameters()):
        shards = torch.cat([result["fsdp"][at] for result in results])
        for found in (shards, *(result["ddp"][at] for result in results)):
            assert relative_error(found, parameter.grad) < 0.01

    tc.replace_modules(nn.Sequential(experts), "bf16", train=True)
    leaves = [x.clone().requires_grad_(), shares.clone().requires_grad_(), *experts.parameters()]
    output = experts(leaves[0], ids, leaves[1])
    expected = [output.detach(), *torch.autograd.grad(output, leaves, gradient)]
    for name, count in (("trained", 5), ("frozen", 3)):
        joined = [torch.cat(pair) for pair in zip(*(each[name] for each in results), strict=True)]
        for found, wanted in zip(joined, expected[:count], strict=True):
            assert relative_error(found, wanted) < 2**-8
    for under_ddp, under_fsdp, *unchanged in (each["mixed"] for each in results):
        assert "exclude_from_ddp" in under_ddp
        assert "ignored_params" in under_fsdp
        assert unchanged == [True, True]


def test_a_group_of_one_changes_nothing(tmp_path, device, monkeypatch):
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(name, "lo")
    block, x = qwen3_moe(device).model.layers[0].mlp, randn(2, 5, 256, device=device)
    original = block.experts
    block.experts = tc.Experts.from_module(original, "fp8-block")
    expected = block(x)
    backend = "nccl" if device == "cuda" else "gloo"
    dist.init_process_group(backend, (tmp_path / "store").as_uri(), world_size=1, rank=0)
    try:
        block.experts = distributed.ExpertParallel.from_module(original, "fp8-block")
        assert_same_bytes(block(x), expected)
        assert_same_bytes(distributed.quantize(x, "nvfp4"), tc.quantize(x, "nvfp4"))
        leaf = x.clone().requires_grad_()
        for call, result in [
            ("dequantize", distributed.quantize(leaf, "nvfp4").dequantize()),
            ("reduce_amax", distributed.reduce_amax(leaf.float().abs().amax())),
        ]:
            with pytest.raises(RuntimeError, match=f"{call}: it has no gradient"):
                result.sum().backward()
        with pytest.raises(ValueError, match=r"must be \[tokens, 256\]"):
            block.experts(x[0], *draw_routing(4, 5, device))
    finally:
        dist.destroy_process_group()
