"""compute-sanitizer finds a planted bug, and nothing in any stage."""

import functools
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.core.registry import cuda_stages
from llmspeed_lab.engine.rungs import LADDER
from llmspeed_lab.engine.rungs.graph import Graph
from llmspeed_lab.engine.shapes import SHAPES, random_weights
from llmspeed_lab.families.attention.backward.case import BackwardCase
from llmspeed_lab.families.attention.decode.case import DecodeCase
from llmspeed_lab.families.attention.decode.paged_case import PagedCase
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.families.attention.kv_cache.case import CacheCase
from llmspeed_lab.families.gemm.case import GemmCase
from llmspeed_lab.families.gemm.eight_bit.case import Fp8Case, GroupedCase, Int8Case
from llmspeed_lab.jit.target import target_for
from llmspeed_lab.measure.children import under_sanitizer
from tests.support import ROOT, case_for, usual_dtype

pytestmark = [pytest.mark.gpu, pytest.mark.full]
TOOLS = {
    "memcheck": ("GLOBAL_OVERRUN", "Invalid __global__ write"),
    "racecheck": ("READ_AFTER_WRITE", "Race reported"),
    "synccheck": ("LANE_OUTSIDE_MASK", "Barrier error"),
}
FOUND_ERRORS = 99
CASES = {
    "gemm": [GemmCase(133, 70, 201), GemmCase(137, 264, 72), GemmCase(65, 67, 328, linear=True)],
    "attention": [AttentionCase(2, 2, 133, d, causal=d == 40, group=2) for d in (40, 100, 256)],
    "backward": [
        BackwardCase(2, 2, 133, d, dtype, causal=d == 40, group=2)
        for d, dtype in ((40, "fp16"), (100, "fp16"), (256, "fp16"), (40, "fp32"))
    ],
    "int8": [Int8Case(133, 70, 201, row_major_b=True), Int8Case(270, 264, 1168)],
    "fp8": [Fp8Case(133, 70, 201), Fp8Case(270, 264, 1168)],
    "grouped": [
        GroupedCase((0, 5, 0, 270, 33), 264, 600),
        GroupedCase((0, 5, 0, 0, 70, 0), 264, 600),  # so few tiles that they are halved
        GroupedCase((128, 0, 640), 264, 137, along_k=True),
    ],
    "kv_cache": [CacheCase(2, 3, 77, 64), CacheCase(1, 2, 5, 256, symmetric=True)],
    "decode": [DecodeCase(2, 333, d, fp8=d < 256, heads=20, kv_heads=2) for d in (64, 128, 256)],
    "paged": [PagedCase(2, 333, d, fp8=d < 256, heads=20, kv_heads=2) for d in (64, 128, 256)],
}
KEY_BOUNDS = {
    "attention": {"kv_starts": [0, 5], "kv_lens": [200, 101]},
    "decode": {"kv_starts": [0, 5], "kv_lens": [400, 101]},
    "paged": {"kv_starts": [0, 5], "kv_lens": [400, 101]},
}


def stages_of_this_gpu():
    gpu = target_for(torch.device("cuda", 0))
    return [stage for stage in cuda_stages() if stage.runs_on(gpu, usual_dtype(stage))]


def launch_every_stage_on_ragged_shapes():
    """With each tile that the tuning rules choose, from the largest problem's to the smallest's."""
    gpu = target_for(torch.device("cuda", 0))
    for stage in stages_of_this_gpu():
        cases = CASES.get(stage.family) or [case_for(stage, "unaligned"), case_for(stage, "ragged")]
        bounds = KEY_BOUNDS.get(stage.family, {})
        options = {name: torch.tensor(keys, device="cuda") for name, keys in bounds.items()}
        for case in cases:
            problems = [case.resized(n).problem for n in (16384, 4096, 1024, 64)]
            if case == cases[-1] and stage.family == "gemm":
                problems += stage.sample_problems(torch.float16, every_layout=False)
            tunings = [stage.tuning_rule(problem, gpu) for problem in problems]
            for tuning in {tuple(tuning.items()) for tuning in tunings}:
                tuned = case.bind(functools.partial(stage, **dict(tuning)))
                tuned(*case.make_inputs("cuda"), **options)
        torch.cuda.synchronize()
        print("launched", stage.name)
    for block in ((1, 128), (128, 128)):
        lab.quantize_fp8(torch.randn(2, 133, 201, device="cuda"), block)
    lab.stage("gemm/int8")(*CASES["int8"][0].make_inputs("cuda"), wgmma=0)
    if gpu.is_hopper:  # one pass of the backward, in which blocks take a second tile
        case = BackwardCase(1, gpu.multiprocessors // 2, 270, 100)
        case.bind(lab.stage("attention/backward"))(*case.make_inputs("cuda"), passes=1)
    if gpu.is_hopper:  # results trickle out only in a block that has a second tile
        tall = Fp8Case(128 * gpu.multiprocessors + 133, 64, 256).make_inputs("cuda")
        lab.stage("gemm/fp8")(*tall, block_m=128, block_n=256, stages=3, multicast=2, trickle=1)
        tall = GemmCase(128 * gpu.multiprocessors + 133, 200, 72)  # and so they do here
        tile = dict(block_m=128, block_n=144, stages=4, multicast=1, split_k=1, swap=0)
        tall.bind(lab.stage("gemm/persistent"))(*tall.make_inputs("cuda"), **tile)
    torch.cuda.synchronize()


def attend_with_every_option(device):
    """Forward and backward, padded and packed, with offsets that have to be clamped."""
    offsets = torch.tensor([3, 9, 9, 150, 140, 151, 10**6], device=device)
    for dtype, head_dim in (("fp16", 100), ("fp32", 40)):
        case = AttentionCase(1, 4, 333, head_dim, dtype, group=2)
        *qkv, sinks = leaves = [*case.make_inputs(device), torch.ones(4, device=device)]
        options = dict(is_causal=True, window=130, softcap=30.0, sinks=sinks)
        for leaf in leaves:
            leaf.requires_grad_()
        padded = lab.flash_attention(*qkv, kv_lens=offsets[3:4], causal_offset=9, **options)
        tokens = (x[0].transpose(0, 1) for x in qkv)
        packed = lab.packed_attention(*tokens, offsets, offsets, **options)
        (padded.sum() + packed.sum()).backward()
        assert all(leaf.grad.isfinite().all() for leaf in leaves)
    print("attended")


def decode_with_every_option(device):
    """From pages too, which are filled and read through a table with ids outside the pool."""
    lens, sinks = torch.tensor([400, 101], device=device), torch.ones(128, device=device)
    options = {"window": 150, "softcap": 30.0, "sinks": sinks}
    for fp8, group in [(False, 4), (True, 4), (True, 64)]:
        case = PagedCase(2, 333, fp8=fp8, dtype="fp16", heads=128, kv_heads=128 // group)
        *inputs, table = case.make_inputs(device)
        table[0, -1], table[1, 0] = 2**30, -1
        tuning = lab.stage("attention/paged").tuning(
            case.resized(65536).problem, target_for(table.device)
        )
        case.bind(lab.stage("attention/paged"))(*inputs, table, kv_lens=lens, **options, **tuning)
        lab.stage("attention/decode")(*inputs[:3], lens, **options, **tuning)
    pool = lab.Fp8Cache.empty(len(table.flatten()), 2, 16, 128, device=device)
    pool.write(inputs[1], torch.tensor([20, -5], device=device), block_table=table)
    torch.cuda.synchronize()
    print("decoded")


def generate_on_every_rung(device):
    """With ragged sizes, and a context that ends with the last token."""
    Graph.repeatable = lambda self, step, *_: step  # without its cache, PyTorch cannot capture
    device, sizes = torch.empty(0, device=device).device, {"vocabulary": 203, "intermediate": 136}
    config = replace(SHAPES["tiny"], **sizes, head_norms=True, biased=frozenset({"qkv", "mlp"}))
    weights = random_weights(config, torch.float16, device)
    for rung in LADDER:
        if rung.runs_on(target_for(device), torch.float16):
            rung(weights, 136).generate(range(133), 3)
            engine = rung(weights, 9, batch=2, kv_type="fp8")
            for prompts in ([[202, 0], [1] * 6], [[5]]):
                engine.generate(prompts, 3, temperature=1.0, top_p=0.9)
    print("generated")


def sanitize(tool, code):
    sanitizer = under_sanitizer(tool, "--error-exitcode", str(FOUND_ERRORS))
    assert sanitizer, "compute-sanitizer is neither on PATH nor beside nvcc"
    # The caching allocator would hide an overrun inside its own large blocks.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    command = [*sanitizer, sys.executable, "-c", code]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("tool", TOOLS)
def test_finds_a_planted_bug(tool):
    bug, report = TOOLS[tool]
    run = sanitize(tool, f"from tests.bugs import run_bug; run_bug({bug!r}, 'cuda').cpu()")
    assert run.returncode != 0
    assert report in run.stdout


def clean_output_of(call, tool):
    run = sanitize(tool, f"from tests.test_sanitizer import *; {call}")
    assert run.returncode == 0, run.stdout[-3000:] + run.stderr[-3000:]
    assert "0 errors" in run.stdout
    assert "Warning" not in run.stdout
    return run.stdout


@pytest.mark.parametrize("tool", TOOLS)
def test_every_stage_is_clean(tool):
    output = clean_output_of("launch_every_stage_on_ragged_shapes()", tool)
    assert output.count("launched") == len(stages_of_this_gpu())


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(
    ("work", "last_word"),
    [
        ("generate_on_every_rung", "generated"),
        ("decode_with_every_option", "decoded"),
        ("attend_with_every_option", "attended"),
    ],
)
def test_the_engine_and_attention_are_clean(work, last_word, tool):
    assert last_word in clean_output_of(f"{work}('cuda')", tool)
