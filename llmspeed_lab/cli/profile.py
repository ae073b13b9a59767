"""The `profile` command."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from llmspeed_lab.bench import nsight
from llmspeed_lab.bench.jobs import Job
from llmspeed_lab.bench.outputs import check_output
from llmspeed_lab.bench.profiles import usual_case
from llmspeed_lab.cli.console import print_table
from llmspeed_lab.core import registry
from llmspeed_lab.core.layout import MAX_SIZE
from llmspeed_lab.dtypes import ALL_DTYPE_NAMES, ALL_DTYPES
from llmspeed_lab.errors import InputError, LabError
from llmspeed_lab.jit.batch import build_all
from llmspeed_lab.jit.target import default_device, target_for
from llmspeed_lab.progress import progress
from llmspeed_lab.units import rounded

_PERCENTAGES = {
    "occupancy": ("Occupancy", "over 60%"),
    "l2_hit_rate": ("L2 hit rate", "over 60%"),
    "memory_throughput": ("Memory throughput", "this or compute over 70%"),
    "dram_throughput": ("DRAM throughput", ""),
    "compute_throughput": ("Compute throughput", "this or memory over 70%"),
    "tensor_core_use": ("Tensor-core use", ""),
}
_MAIN_STALLS = 3


class Dtype(StrEnum):
    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"


def profile(
    stage: Annotated[str, typer.Argument(help="Such as gemm/mma.")],
    size: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_SIZE, help="A square product's side, or a sequence's length."),
    ] = None,
    dtype: Dtype | None = None,
    causal: Annotated[bool, typer.Option("--causal", help="For attention.")] = False,
    output: Annotated[
        Path | None, typer.Option(help="Also save a full report to this .ncu-rep file.")
    ] = None,
) -> None:
    """Run a stage under Nsight Compute: occupancy, throughput, L2 hits, tensor cores, stalls."""
    job = _job_for(stage, size, dtype, causal)
    if output:
        check_output(output, "an .ncu-rep file", lambda path: path.suffix == ".ncu-rep")
    gpu = target_for(default_device())
    if gpu.emulated:
        raise LabError(
            "Nsight Compute (ncu) needs an NVIDIA GPU of sm_75 or later, and there is none here: "
            "notebook 51 shows recorded profiles, and lab.trace counts traffic without one"
        )
    nsight.find_ncu()  # before the wait for a build
    chosen = registry.cuda_stage(stage)
    chosen.check_runs_on(gpu, "--dtype", ALL_DTYPES[job.case.dtype])
    job = replace(job, tunables=chosen.tuning_to_profile(job.case.problem, gpu))
    build_all([job.kernel(gpu)])
    with progress(f"Profiling {stage} ..."):
        (kernels,) = nsight.parse(nsight.collect([job], output, full=bool(output)), [job])
    _print(kernels, f"{stage} on {job.case}")
    if output:
        print(f"Wrote {output}")


def _job_for(name: str, size: int | None, dtype: Dtype | None, causal: bool) -> Job:
    stage = registry.cuda_stage(name)
    case: Any = usual_case(stage, dtype.value if dtype else None)
    if ALL_DTYPES[case.dtype] not in stage.dtypes:
        choices = " or ".join(ALL_DTYPE_NAMES[each] for each in stage.dtypes)
        raise InputError(f"--dtype is {case.dtype}, but {name} needs {choices}")
    if causal:
        if "causal" not in registry.family(stage.family).speed.knobs:
            raise InputError(f"--causal is for attention, not for {name}")
        case = replace(case, causal=True)
    return Job(name, case.resized(size) if size else case)


def _print(kernels: Sequence[nsight.KernelProfile], title: str) -> None:
    headings = ["Metric", "Rule of thumb", *(kernel.kernel for kernel in kernels)]
    print_table(headings, _figure_rows(kernels), text_columns=2, title=title)
    stalls = [
        [kernel.kernel, reason, nsight.STALLS[reason], f"{share:.0f}%"]
        for kernel in kernels
        for reason, share in list(kernel.stalls.items())[:_MAIN_STALLS]
    ]
    headings = ["Kernel", "Stall reason", "A warp waits for", "Of its time"]
    print_table(headings, stalls, text_columns=3)


def _figure_rows(kernels: Sequence[nsight.KernelProfile]) -> Iterator[list[str]]:
    def values(name: str) -> list[float | None]:
        return [kernel.figures[name] for kernel in kernels]

    yield ["Time, ms", "", *(rounded(ns / 1e6) if ns else "n/a" for ns in values("duration_ns"))]
    yield ["Registers", "", *(f"{count:.0f}" if count else "n/a" for count in values("registers"))]
    for name, (label, rule) in _PERCENTAGES.items():
        yield [label, rule, *("n/a" if x is None else f"{x:.1f}%" for x in values(name))]
