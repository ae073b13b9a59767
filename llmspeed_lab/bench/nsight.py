"""Runs Nsight Compute on jobs in a child process, and reads the hardware's counters from it."""

import csv
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from llmspeed_lab.bench.jobs import Job
from llmspeed_lab.errors import InputError, LabError
from llmspeed_lab.measure.children import find_cuda_tool, run_child

# The percentages are of the hardware's peak, and not of a ceiling that anything has reached.
FIGURES = {
    "duration_ns": "gpu__time_duration.sum",
    "registers": "launch__registers_per_thread",
    "occupancy": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "memory_throughput": "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
    "dram_throughput": "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "compute_throughput": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "l2_hit_rate": "lts__t_sector_hit_rate.pct",
    "tensor_core_use": "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
}
# Under the names that `lab.trace` gives to the same counts.
COUNTS = {
    "global_load_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    # Where they leave L1. Its count of those that enter can vary from run to run.
    "global_store_sectors": "l1tex__m_l1tex2xbar_write_sectors_mem_lg_op_st.sum",
    "shared_load_wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum",
    "shared_store_wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_st.sum",
    "bank_conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
}
# What a warp that cannot go on is waiting for.
STALLS = {
    "long_scoreboard": "a load from global memory",
    "lg_throttle": "room in the queue to global memory",
    "short_scoreboard": "a load from shared memory",
    "mio_throttle": "room in the queue to shared memory",
    "barrier": "the rest of its block",
    "math_pipe_throttle": "a busy arithmetic unit",
    "wait": "its previous instruction",
    "not_selected": "its turn: it is ready",
    "dispatch_stall": "the dispatcher",
    "no_instruction": "its next instruction to be fetched",
}
_STALL_CYCLES = "smsp__average_warps_issue_stalled_{}_per_issue_active.ratio"
_ALL_CYCLES = "smsp__average_warp_latency_per_inst_issued.ratio"
METRICS = (*FIGURES.values(), *COUNTS.values(), *map(_STALL_CYCLES.format, STALLS), _ALL_CYCLES)

_PLAIN_NUMBERS = {"LC_ALL": "C"}  # ncu writes numbers as the locale does
_NUMBER = re.compile(r"-?\d[\d,]*(\.\d+)?([eE][-+]?\d+)?")
_REMEDIES = {
    "ERR_NVGPUCTRPERM": (
        "this user may not read the GPU's counters (ERR_NVGPUCTRPERM): run as root, or see "
        "https://developer.nvidia.com/ERR_NVGPUCTRPERM for the driver's setting"
    ),
    "driver resource was unavailable": (
        "another program holds the GPU's counters: stop the other profiler or monitor (DCGM)"
    ),
}


@dataclass(frozen=True)
class KernelProfile:
    """One launch. Whatever this GPU or this ncu does not report is None, or not among `stalls`."""

    kernel: str
    figures: dict[str, int | float | None]  # as in FIGURES
    counts: dict[str, int | float | None]  # as in COUNTS
    stalls: dict[str, int | float]  # in percent of a warp's time, the largest first

    def __post_init__(self) -> None:
        """ncu may count hits in one run of a kernel and accesses in another, and so pass 100%."""
        for name, value in self.figures.items():
            if value and ".pct" in FIGURES[name]:
                self.figures[name] = min(value, 100.0)


def find_ncu() -> str:
    ncu = find_cuda_tool("ncu")
    if ncu is None:
        raise LabError(
            "Nsight Compute's ncu is not on PATH: install it with the CUDA toolkit, or with "
            "`conda install -c conda-forge nsight-compute`"
        )
    return ncu


def collect(jobs: Sequence[Job], report: Path | None = None, *, full: bool = False) -> str:
    """Profile the jobs, built beforehand, and return ncu's table. `full` adds every section."""
    ncu = find_ncu()
    with tempfile.TemporaryDirectory() as folder:
        made = Path(folder, "profile.ncu-rep")  # ncu would expand a % in the caller's own path
        _profile(ncu, jobs, made, ["--set", "full"] if full else [])
        if report:
            try:
                shutil.copyfile(made, report)
            except OSError as error:
                raise InputError(f"cannot write {report}: {error.strerror}") from None
        printing = ["--import", str(made), "--csv", "--page", "raw", "--print-units", "base"]
        status, table = run_child([ncu, *printing], _PLAIN_NUMBERS)
    if status:
        raise _failure(table)
    return table


def parse(table: str, jobs: Sequence[Job]) -> list[list[KernelProfile]]:
    """The kernels of each job, from what `collect` returned."""
    lines = (line for line in table.splitlines() if line.startswith('"'))
    rows = [row for row in csv.DictReader(lines) if row.get("ID", "").isdigit()]  # not the units
    kernels = []
    for job in jobs:
        names = job.kernel_names
        own, rows = rows[: len(names)], rows[len(names) :]
        found = [name for row in own for name in set(names) if name in row.get("Kernel Name", "")]
        if sorted(found) != sorted(names):
            wanted = " or ".join(dict.fromkeys(names))
            raise LabError(f"ncu's report lacks a launch of {wanted}, for {job.stage}")
        kernels.append(list(map(_kernel_profile, found, own)))
    return kernels


def total_counts(kernels: Sequence[KernelProfile]) -> dict[str, int | None]:
    """Over all the kernels of a call, as the tracer counts."""
    columns = {name: [kernel.counts[name] for kernel in kernels] for name in COUNTS}
    return {
        name: None if None in column else round(sum(filter(None, column)))
        for name, column in columns.items()
    }


def _profile(ncu: str, jobs: Sequence[Job], report: Path, options: Sequence[str]) -> None:
    names = dict.fromkeys(name for job in jobs for name in job.kernel_names)
    # By default ncu would lock the GPU's clocks, for everyone who is using it.
    command = [ncu, "--clock-control", "none", "--export", str(report), "--force-overwrite"]
    command += ["--target-processes", "application-only", *options]
    command += ["--kernel-name", f"regex:{'|'.join(names)}"]
    listing = report.with_name("jobs.json")
    listing.write_text(json.dumps([asdict(job) for job in jobs]), encoding="utf-8")
    child = [sys.executable, "-P", "-m", Job.__module__, str(listing)]
    metrics = list(METRICS)
    while True:
        status, output = run_child([*command, "--metrics", ",".join(metrics), *child], {})
        if not status and "No kernels were profiled" not in output:
            return
        # Some versions refuse a metric that the GPU lacks, where others report it as n/a.
        refusals = " ".join(re.findall(r"(?i)(?:find|invalid|unknown) metric.*", output))
        kept = [each for each in metrics if each.partition(".")[0] not in refusals]
        if not kept or kept == metrics:
            raise _failure(output)
        metrics = kept


def _failure(output: str) -> LabError:
    if remedy := next((text for sign, text in _REMEDIES.items() if sign in output), None):
        return LabError(remedy)
    lines = [line for line in output.splitlines() if line.strip() and "==PROF==" not in line]
    childs_last = [line for line in lines if not line.startswith("==")][-1:]
    ncus_first = [line for line in lines if line.startswith("==")][:3]
    return LabError(f"ncu failed: {' '.join(childs_last + ncus_first) or 'it printed nothing'}")


def _kernel_profile(name: str, row: Mapping[str, str | None]) -> KernelProfile:
    def number(metric: str) -> float | None:
        found = _NUMBER.match((row.get(metric) or "").strip())
        return float(found[0].replace(",", "")) if found else None

    total = number(_ALL_CYCLES)
    cycles = {reason: number(_STALL_CYCLES.format(reason)) for reason in STALLS}
    shares = {reason: round(100 * x / total, 1) for reason, x in cycles.items() if x and total}
    return KernelProfile(
        name,
        figures={key: number(metric) for key, metric in FIGURES.items()},
        counts={key: number(metric) for key, metric in COUNTS.items()},
        stalls=dict(sorted(shares.items(), key=lambda share: -share[1])),
    )
