"""Races the kernels of the lesson's notebook against the stages, and reads what Triton emitted."""

import ast
import hashlib
import itertools
import json
import re
import runpy
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import triton

from llmspeed_lab.bench.contest import describe_machine, measure_case
from llmspeed_lab.bench.results import significant
from llmspeed_lab.core import registry
from llmspeed_lab.core.case import Case
from llmspeed_lab.families.rows import softmax
from llmspeed_lab.jit.batch import build_all
from llmspeed_lab.jit.target import Target
from llmspeed_lab.lessons.triton.record import LOOPED, TRITON, Compiled, Race, Record
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.timing import eager_microseconds

Names = dict[str, Any]

_CELLS = ("triton", "softmax", "tiles", "attention")
_SOFTMAX_STAGE = registry.stage("rows/softmax")
_FLASH_STAGES = [registry.stage(f"attention/flash_{name}") for name in ("mma", "hopper")]
# Each reads 128 MB and writes as much, which is far more than L2 holds.
_SOFTMAX = {
    cols: registry.family("softmax").case("bf16", 2**26 // cols, cols=cols)
    for cols in (1024, 2048, 2049, 4096, 16384, 32768, 50257, 131072)
}
_ATTENTION = {
    f"head_dim {size}" + ", causal" * causal: registry.family("attention").case(
        "fp16", 4096, batch=4, heads=2048 // size, head_dim=size, causal=causal
    )
    for size, causal in itertools.product((128, 64), (False, True))
}
# BLOCK_Q, BLOCK_KV, num_warps and num_stages.
_CONFIGURATIONS = [(128, 128, 8, 1), (128, 128, 8, 2), (128, 128, 8, 3), (128, 64, 8, 3)]
_CONFIGURATIONS += [(64, 64, 4, 3), (128, 128, 4, 3)]
_INSTRUCTIONS = (
    *("ld.global.v4", "ld.global.b16", "shfl.sync", "bar.sync", "cp.async.cg", "wgmma.mma_async"),
    *("cp.async.bulk.tensor", "mbarrier", "setmaxnreg"),
)


def code_of(notebook: Path) -> str:
    """The cells that define its kernels, and the solution of its exercise."""
    cells = {c["id"]: "".join(c["source"]) for c in json.loads(notebook.read_bytes())["cells"]}
    (solution,) = re.findall(r"```python\n(.*?)```", cells["solution"], re.DOTALL)
    return "\n\n".join(["import torch", *(cells[name] for name in _CELLS), solution])


def digest_of(code: str) -> str:
    """It does not change with comments or layout."""
    return hashlib.sha256(ast.unparse(ast.parse(code)).encode()).hexdigest()[:16]


def source_digests() -> dict[str, str]:
    return {stage.name: stage.source_digest for stage in (_SOFTMAX_STAGE, *_FLASH_STAGES)}


def load(code: str, folder: Path) -> Names:
    """Triton reads a kernel's source from its file."""
    (file := folder / "lesson_kernels.py").write_text(code, encoding="utf-8")
    return runpy.run_path(str(file))


def measure(code: str, folder: Path, gpu: Target) -> Record:
    names, first = load(code, folder), next(iter(_ATTENTION.values()))
    build_stages(gpu)
    ours = [*map(Contender.of, _FLASH_STAGES)]
    return Record(
        describe_machine(gpu),
        triton.__version__,
        digest_of(code),
        source_digests(),
        softmax={cols: _race_softmax(names, case, gpu) for cols, case in _SOFTMAX.items()},
        attention={name: _race_attention(names, c, ours, gpu) for name, c in _ATTENTION.items()},
        configurations=dict(_try_configuration(names, first, c, gpu) for c in _CONFIGURATIONS),
        call_microseconds=_time_calls(names, gpu),
        compile_seconds=_time_compiling(load(code, folder), first, gpu),
    )


def build_stages(gpu: Target) -> None:
    pairs = [(_SOFTMAX_STAGE, case) for case in _SOFTMAX.values()]
    pairs += itertools.product(_FLASH_STAGES, _ATTENTION.values())
    build_all(kernel for stage, case in pairs for kernel in stage.kernels(case.problem, gpu))


def _race_softmax(names: Names, case: Case, gpu: Target) -> Race:
    others = [Contender(LOOPED, names["long_softmax"]), Contender.of(_SOFTMAX_STAGE)]
    return _race(names["triton_softmax"], names["softmax_kernel"], case, others, gpu)


def _race_attention(names: Names, case: Case, others: Sequence[Contender], gpu: Target) -> Race:
    return _race(names["triton_attention"], names["attention_kernel"].fn, case, others, gpu)


def _race(
    fn: Callable[..., Any], kernel: Any, case: Case, others: Sequence[Contender], gpu: Target
) -> Race:
    unit = registry.family_of(case).unit
    measurements = measure_case(case, [Contender(TRITON, fn), *others], gpu)
    times = {each.stage: each.ms for each in measurements} | measurements[0].peer_ms
    rates = {name: significant(unit.rate(case, ms)) for name, ms in times.items()}

    launched, run = [], kernel.run
    with mock.patch.object(kernel, "run", lambda *a, **k: launched.append(run(*a, **k))):
        case.bind(fn)(*case.make_inputs(gpu.device))
    return Race(rates, _described(launched[-1]))


def _described(kernel: Any) -> Compiled:
    layouts = re.findall(r"sizePerThread = \[(?:\d+, )*(\d+)\]", kernel.asm["ttgir"])
    return Compiled(
        kernel.metadata.num_warps,
        kernel.n_regs,
        4 * kernel.n_spills,  # which counts words
        kernel.metadata.shared,
        max(map(int, layouts)),
        {name: kernel.asm["ptx"].count(name) for name in _INSTRUCTIONS},
    )


def _only(names: Names, configuration: tuple[int, ...]) -> Any:
    """Leaves the autotuner no other choice."""
    block_q, block_kv, warps, stages = configuration
    config = triton.Config({"BLOCK_Q": block_q, "BLOCK_KV": block_kv}, warps, stages)
    return mock.patch.object(names["attention_kernel"], "configs", [config])


def _try_configuration(
    names: Names, case: Case, configuration: tuple[int, ...], gpu: Target
) -> tuple[str, Race]:
    with _only(names, configuration):
        race = _race_attention(names, case, [], gpu)
    return "{}×{}, num_warps={}, num_stages={}".format(*configuration), race


def _time_calls(names: Names, gpu: Target) -> dict[str, float]:
    calls = {
        TRITON: names["triton_softmax"],
        "lab.softmax": softmax,
        "PyTorch": lambda x: x.softmax(-1),
    }
    row = torch.randn(1, 1024, dtype=torch.bfloat16, device=gpu.device)
    return {name: significant(us) for name, us in eager_microseconds(calls, (row,)).items()}


def _time_compiling(names: Names, case: Case, gpu: Target) -> float:
    """`names` are new, so that no kernel is in memory."""
    inputs = case.make_inputs(gpu.device)
    with _only(names, _CONFIGURATIONS[2]), triton.knobs.compilation.scope():
        triton.knobs.compilation.always_compile = True
        start = time.perf_counter()
        names["triton_attention"](*inputs)
        return significant(time.perf_counter() - start)
