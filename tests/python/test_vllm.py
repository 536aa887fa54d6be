"""vLLM's own layers and loaders, on one or two ranks, compute what transformers does."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from checkpoint_support import PEERS, READABLE_PEERS, edited, values_of
from int4_checkpoint_support import pack
from model_support import convert, error_of, settings_of
from torch_models import gpt_oss, qwen3_moe
from torch_support import randn

import tilecast.torch as tc
from tilecast import Format

#: Each folder in it has one release of vLLM.
RELEASES = Path(__file__).parents[2] / ".deps" / "vllm"
OLDEST, NEWEST = "0.26.0", "0.36.0"
#: One rank can be captured in a graph, and runs on vLLM's own platform if that has its libraries.
GPU_WORLD = OLDEST, 1
WORLDS = [(OLDEST, 2), (NEWEST, 1), pytest.param(GPU_WORLD, marks=pytest.mark.gpu)]
#: How many copies of a world share its jobs. On a GPU those mostly wait for the compiler.
COPIES = 4 if torch.cuda.is_available() else 1
EXPERT_PARALLEL = {"enable_expert_parallel": True}
ROUND_ROBIN = {**EXPERT_PARALLEL, "expert_placement_strategy": "round_robin"}
GROUPS = {"use_grouped_topk": True, "num_expert_group": 2, "topk_group": 1}
LAYERS = {
    **{name: {"activation": name} for name in ("gelu", "gelu_tanh", "swigluoai", "swiglustep")},
    **{name: {"activation": name} for name in ("silu_no_mul", "relu2_no_mul")},
    "limit": {"numbers": {"swiglu_limit": 3.0}},
    "halves": {
        "activation": "swigluoai_uninterleave",
        "numbers": {"swiglu_limit": 5.0, "swiglu_alpha": 1.5, "swiglu_beta": 1.0},
    },
    "situ": {
        "activation": "situ",
        "numbers": {"activation_situ_beta": 4.0, "activation_situ_linear_beta": 6.0},
    },
    "weight on input": {"apply_router_weight_on_input": True},
    "round robin": {"parallel": ROUND_ROBIN, **GROUPS},
    "batched": {"parallel": EXPERT_PARALLEL, "batched": True},
}
#: A rank's share of these ends inside a block of 128, and so do the key and the value.
ODD = {"head_dim": 96, "moe_intermediate_size": 192, "num_experts": 4}
CONVERTED = {
    "fp8-block": ("fp8-block", "vllm"),
    "fp8-small-blocks": ("fp8-block", "transformers"),
    "own-int4": (Format("int4", group_size=64, zero_point=True), "tilecast"),
    "nvfp4": ("nvfp4", "tilecast"),
}
#: Gate and up have one input, and so one order; so do the query, key and value.
ORDER = functools.partial(re.sub, r"(gate|up|q|k|v)_proj", "")
PACKED = {"awq": {"size": 64}, "gptq": {"size": 64, "symmetric": True, "order": ORDER}}
MODELS = {
    **{name: (name, {}) for name in (*READABLE_PEERS, *CONVERTED, *PACKED, "gpt-oss")},
    "expert parallel": ("fp8-block", {"parallel": EXPERT_PARALLEL}),
    "expert-parallel stacks": ("own-int4", {"parallel": EXPERT_PARALLEL}),
    "expert-parallel gpt-oss": ("gpt-oss", {"parallel": EXPERT_PARALLEL}),
    "w4a8": ("awq", {"additional_config": {"tilecast": {"activations": "fp8-row"}}}),
}
BAD = {
    "no scale": ({}, "down_proj.weight .* its scales are missing|w2.weight .* scales are missing"),
    "llama4": ({}, "vLLM would reorder the rows of .*q_proj but not"),
    "no key": ({}, "the checkpoint lacks all or part of .*qkv_proj"),
    "no expert": ({}, r"the checkpoint lacks .*experts\.1\.w3"),
    "awq": (
        {"additional_config": {"tilecast": {"activation": 1}}},
        'only a table with "activations"',
    ),
}
#: The options, who then runs a linear layer and the experts, and the reason in the log.
FALLBACKS = {
    "none": ({}, ["tilecast", "tilecast"], None),
    "dummy": ({"load_format": "dummy"}, ["vllm", "vllm"], "the load format dummy"),
    "offloading": ({"offload_group_size": 2}, ["vllm", "vllm"], "offloaded in groups"),
    "lora": ({"lora": True}, ["tilecast", "vllm"], "LoRA is enabled"),
    "eplb": ({"eplb": True}, ["tilecast", "vllm"], "the load balancer"),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkpoints")
    found = {name: PEERS / name for name in READABLE_PEERS}
    model = qwen3_moe("cpu", **ODD)
    model._weight_conversions = None  # With the names that published checkpoints have.
    model.save_pretrained(source := root / "bf16")
    for name, (format, engine) in CONVERTED.items():
        convert(source, root / name, format, engine=engine)
        assert ("tilecast" in settings_of(root / name)) == name.startswith("own")
    for method, options in PACKED.items():
        pack(source, root / method, method, **options)
        found[method] = root / method / "int4"
    gpt_oss("cpu", experts=4).save_pretrained(root / "plain-gpt-oss")
    convert(root / "plain-gpt-oss", root / "gpt-oss", "mxfp4", engine="vllm")
    for name, lost in (
        ("no scale", "experts.0.down_proj.weight_scale"),
        ("no key", "k_proj"),
        ("no expert", "experts.1.up_proj"),
    ):
        with edited(root / "fp8-block", root / name) as (tensors, _):
            for key in [each for each in tensors if lost in each]:
                del tensors[key]
    with edited(found["llmcompressor-llama4-fp8-dynamic"], root / "llama4") as (tensors, config):
        config["quantization_config"] = {"quant_method": "fp8", "activation_scheme": "dynamic"}
        scales = "model.layers.0.self_attn.q_proj.weight_scale"
        tensors[f"{scales}_inv"] = tensors.pop(scales)
    with edited(found["llmcompressor-fp8-dynamic"], root / "int8") as (_, config):
        config["quantization_config"]["config_groups"]["group_0"]["weights"]["type"] = "int"
    return {path.name: path for path in root.iterdir()} | found


@functools.cache
def plain_model(folder):
    """transformers' own, in FP32, with the checkpoint's values."""
    ours = tc.from_pretrained(folder, dtype=torch.float32)
    config = transformers.AutoConfig.from_pretrained(folder)
    vars(config).pop("quantization_config", None)
    model = transformers.AutoModelForCausalLM.from_config(
        config, dtype=torch.float32, experts_implementation="eager"
    )
    model.load_state_dict({name: values_of(ours, name) for name in model.state_dict()})
    return model.requires_grad_(False)


def input_of(folder):
    dtype = torch.float16 if folder.parent.name == "gptq" else torch.bfloat16
    hidden = transformers.AutoConfig.from_pretrained(folder).hidden_size
    return randn(5, hidden, device="cpu", dtype=dtype)


def takes(world, folder):
    """Whether vLLM can divide its heads."""
    config = transformers.AutoConfig.from_pretrained(folder)
    heads = (
        config.num_key_value_heads if config.model_type == "gpt_oss" else config.num_attention_heads
    )
    return heads % world[1] == 0


def jobs_of(world, folders):
    jobs = {
        name: ("run_model", {"folder": folders[own], "x": input_of(folders[own]), **options})
        for name, (own, options) in MODELS.items()
        if takes(world, folders[own])
    }
    for name in ("fp8-block", "gptq"):
        jobs[name][1]["compiles"] = world[1] == 1
    for name, (options, _) in BAD.items():
        inputs = {"folder": folders[name], "x": input_of(folders[name])}
        jobs["bad", name] = "run_model", inputs | options
    jobs["bf16"] = (
        "run_model",
        {"folder": folders["bf16"], "x": input_of(folders["bf16"]), "runs": False},
    )
    jobs["own loaders"] = "run_with_own_loaders", {}
    for name, asked in (("fp8-block", None), ("awq", None), ("int8", "tilecast")):
        jobs["method", name] = "method_of", {"folder": folders[name], "asked": asked}
    for name, (options, *_) in FALLBACKS.items():
        jobs["fallback", name] = "build_layers", options
    return jobs | {("layer", name): ("run_experts", each) for name, each in LAYERS.items()}


@pytest.fixture(scope="module", params=WORLDS, ids=lambda world: "{}-{}".format(*world))
def world(request, device):
    if request.param == GPU_WORLD and device == "cpu":
        pytest.skip("needs a GPU")
    if not (RELEASES / request.param[0]).exists():
        pytest.skip(f"needs vLLM in {RELEASES / request.param[0]}")
    return request.param


def start_ranks(release, ranks, folder, jobs):
    torch.save(jobs, folder / "jobs")
    environment = {
        **os.environ,
        "PYTHONPATH": f"{os.environ.get('PYTHONPATH', '')}:{RELEASES / release}",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_CACHE_ROOT": str(folder),
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
    }
    words = [sys.executable, Path(__file__).with_name("vllm_rank.py"), folder]
    return [
        subprocess.Popen([*words, str(rank), str(ranks)], env=environment) for rank in range(ranks)
    ]


@pytest.fixture(scope="module")
def results(world, folders, tmp_path_factory):
    """Gives each rank's results of a job."""
    jobs = [*jobs_of(world, folders).items()]
    shares = {tmp_path_factory.mktemp("ranks"): dict(jobs[at::COPIES]) for at in range(COPIES)}
    processes = [each for share in shares.items() for each in start_ranks(*world, *share)]
    try:
        statuses = [process.wait() for process in processes]
    finally:
        for process in processes:
            process.kill()
    found = [{} for _ in range(world[1])]
    for rank, own in enumerate(found):
        for path in filter(Path.exists, (folder / f"results{rank}" for folder in shares)):
            own |= torch.load(path, weights_only=False)

    def of(job, fails=False):
        assert all(job in each for each in found), f"the ranks ended early, with {statuses}"
        own = [each[job] for each in found]
        for each in own:
            if ("error" in each) != fails:
                pytest.fail(each.get("trace", "it raised no error"), pytrace=False)
        return own

    yield of
    assert not any(statuses)


@pytest.mark.parametrize("name", MODELS)
def test_a_layer_matches_transformers(world, results, folders, name):
    folder = folders[MODELS[name][0]]
    if not takes(world, folder):
        pytest.skip("it has one head")
    layer, x = plain_model(folder).model.layers[0], input_of(folder).float()
    attention, mlp = layer.self_attn, getattr(layer, "mlp", None) or layer.feed_forward
    query, key, value = (getattr(attention, f"{each}_proj")(x) for each in "qkv")
    if "llama4" in name:  # vLLM has another rotary embedding, which pairs a head's halves.
        pairs = -1, attention.head_dim // 2, 2
        query, key = (each.unflatten(1, pairs).mT.flatten(1) for each in (query, key))
    wanted = mlp(x[None])
    wanted = (wanted[0] if isinstance(wanted, tuple) else wanted).view_as(x)
    tolerance = 0.09 if "fp8" in name or name in ("w4a8", "expert parallel") else 0.015
    ranks = results(name)
    for rank, found in enumerate(ranks):
        parts = [query.chunk(len(ranks), 1)[rank]]
        for each in (key, value):
            heads = min(len(ranks), attention.config.num_key_value_heads)
            parts.append(each.chunk(heads, 1)[rank % heads])
        assert error_of(found["qkv"], torch.cat(parts, 1)) < tolerance
        assert error_of(found["o"], attention.o_proj(query)) < tolerance
        assert error_of(found["mlp"], wanted) < tolerance
        assert (
            error_of(found["o_weight"], attention.o_proj.weight.chunk(len(ranks), 1)[rank]) < 0.004
        )
        assert not found["finds_kernels"]
        for other, own in zip(found.get("compiled", ()), ("qkv", "o"), strict=False):
            assert torch.equal(other, found[own])
        left = [line for line in found["log"] if "tilecast runs" not in line]
        assert all("not quantized" in line for line in left)
        assert left != found["log"]
        assert "reloads" not in found or any("o_proj to vLLM" in line for line in left)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "job", [*MODELS, *(("layer", name) for name in LAYERS if name != "batched")], ids=str
)
def test_a_cuda_graph_gives_the_same_bytes(world, results, job):
    if job in MODELS and world[1] > 1:
        pytest.skip("gloo cannot be captured")
    if (job, world[0]) == (("layer", "situ"), OLDEST):
        pytest.skip("that release lacks it")
    for found in results(job):
        if isinstance(found["in_graph"], str):
            pytest.fail(found["in_graph"], pytrace=False)
        names = ("qkv", "o", "mlp") if job in MODELS else ("found",)
        for replayed, name in zip(found["in_graph"], names, strict=True):
            assert torch.equal(replayed, found[name]), name


def test_the_log_names_formats_and_what_stays(results):
    log = results("w4a8")[0]["log"]
    assert "tilecast runs model.layers.*.mlp.experts in int4, with fp8-row activations" in log
    log = results("gpt-oss")[0]["log"]
    assert any(line.endswith("o_proj to vLLM's kernels: it is not quantized") for line in log)
    log = results("bf16")[0]["log"]
    assert len(log) == 4 and all("the checkpoint is not quantized" in line for line in log)


@pytest.mark.parametrize("name", LAYERS)
def test_the_modular_interface(world, results, name):
    if (name, world[0]) == ("situ", OLDEST):
        pytest.skip("that release lacks it")
    ranks = results(("layer", name))
    assert error_of(sum(each["found"].float() for each in ranks), ranks[0]["wanted"]) < 0.01
    if name == "round robin" and world[1] == 2:
        assert ranks[1]["expert_map"].tolist() == [-1, 0, -1, 1]


@pytest.mark.parametrize("name", BAD)
def test_what_is_wrong_is_named(results, name):
    assert re.search(BAD[name][1], results(("bad", name), fails=True)[0]["error"])


@pytest.mark.parametrize("name", FALLBACKS)
def test_what_we_cannot_run_stays_with_vllm(results, name):
    _, owners, reason = FALLBACKS[name]
    found = results(("fallback", name))[0]
    assert found["owners"] == owners
    assert [reason in line for line in found["log"]] == [True] * owners.count("vllm")


def test_a_model_may_replace_or_wrap_a_layers_loader(world, results):
    found = results("own loaders")[0]
    assert torch.equal(found["replaced"], found["values"].flip(0))
    if world[0] == NEWEST:
        assert all(torch.equal(found[each], found["values"]) for each in ("codes", "plain"))


def test_unless_it_is_asked_for_nothing_changes(results):
    assert not results("start")[0]["loads_kernels"]
    assert results(("method", "fp8-block"))[0] == {"method": "fp8", "log": []}
    assert "awq" in results(("method", "awq"))[0]["method"]


def test_a_checkpoint_that_no_reader_takes_stays_with_vllm(results):
    found = results(("method", "int8"))[0]
    assert found["method"] == "compressed-tensors"
    assert "has weights of int8" in found["log"][0]
