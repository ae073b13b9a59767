"""The benchmark commands."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from llmspeed_lab.bench import recording
from llmspeed_lab.bench.contest import describe_machine, require_gpu
from llmspeed_lab.bench.results import (
    RECORDED_PATH,
    Measurement,
    Results,
    check_writable,
    save_results,
)
from llmspeed_lab.cli.console import print_table
from llmspeed_lab.core.case import Case
from llmspeed_lab.core.layout import MAX_SIZE
from llmspeed_lab.core.registry import ladder_of, stage
from llmspeed_lab.dtypes import DTYPES
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.families.attention.forward.problem import MAX_HEAD_DIM
from llmspeed_lab.families.gemm.case import GemmCase
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.timing import ROUNDS, WARMUP
from llmspeed_lab.units import format_bytes, rounded

app = typer.Typer(help="Time the stages against cuBLAS and SDPA, on the GPU.")


class Dtype(StrEnum):
    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"


class ListOptions(TyperCommand):
    """Lets a list follow its option, as in `--seq-lengths 512 1024`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        lists = {name for p in self.params if getattr(p, "multiple", False) for name in p.opts}
        spelled_out: list[str] = []
        option = None
        for word in args:
            if word.startswith("-"):
                option = word.partition("=")[0]
            elif option in lists and spelled_out[-1] != option:
                spelled_out.append(option)
            spelled_out.append(word)
        return super().parse_args(ctx, spelled_out)


Stages = Annotated[list[str] | None, typer.Option("--stages", help="Only these; by default all.")]
Warmup = Annotated[int, typer.Option(min=0, help="Untimed calls before the first round.")]
Iterations = Annotated[int, typer.Option(min=1, help="Timed rounds, each of 1 ms or more.")]
Output = Annotated[Path | None, typer.Option(help="Also write the results to this JSON file.")]


@app.command(cls=ListOptions)
def attention(
    seq_lengths: Annotated[
        list[int] | None, typer.Option(min=1, max=MAX_SIZE, show_default="512 1024 2048 4096")
    ] = None,
    batch_size: Annotated[int, typer.Option(min=1, max=MAX_SIZE)] = 2,
    num_heads: Annotated[int, typer.Option(min=1, max=MAX_SIZE)] = 8,
    head_dim: Annotated[int, typer.Option(min=1, max=MAX_HEAD_DIM)] = 64,
    dtype: Dtype = Dtype.FP16,
    causal: Annotated[bool, typer.Option("--causal")] = False,
    stages: Stages = None,
    warmup: Warmup = WARMUP,
    iterations: Iterations = ROUNDS,
    output: Output = None,
) -> None:
    """Time, TFLOP/s, speedup over each SDPA backend, and memory saved by not storing the scores."""
    cases: list[Case] = [
        AttentionCase(batch_size, num_heads, length, head_dim, dtype.value, causal)
        for length in seq_lengths or (512, 1024, 2048, 4096)
    ]
    _run(cases, stages, warmup, iterations, output)


@app.command(cls=ListOptions)
def gemm(
    sizes: Annotated[
        list[str] | None,
        typer.Option(help="Each MxNxK, or N for a square.", show_default="1024 2048 4096"),
    ] = None,
    dtype: Dtype = Dtype.FP16,
    stages: Stages = None,
    warmup: Warmup = WARMUP,
    iterations: Iterations = ROUNDS,
    output: Output = None,
) -> None:
    """Each stage as a share of cuBLAS, with TF32 off."""
    cases: list[Case] = [
        GemmCase(*_parse_size(size), dtype.value) for size in sizes or ("1024", "2048", "4096")
    ]
    _run(cases, stages, warmup, iterations, output)


@app.command(cls=ListOptions)
def record(
    stages: Annotated[
        list[str] | None,
        typer.Option("--stages", help="Redo only these, and keep the rest of the file."),
    ] = None,
    output: Annotated[
        Path, typer.Option(help="The file to write.", show_default="the package's own")
    ] = RECORDED_PATH,
) -> None:
    """Measure every suite, for the panels that have no GPU and for the docs' tables."""
    chosen = {stage(name).name for name in stages or ()}
    results = recording.record(output, only=chosen)
    for family in dict.fromkeys(m.case.family for m in results.measurements):
        rows = [
            m
            for m in results.measurements
            if m.case.family == family and (not chosen or m.stage in chosen)
        ]
        if rows:
            _print(rows, str(results.machine))
    print(f"Wrote {output}")


def _parse_size(text: str) -> tuple[int, int, int]:
    parts = re.split("[xX×]", text)
    sizes = [int(part) if re.fullmatch("[0-9]{1,10}", part) else 0 for part in parts]
    if len(sizes) not in (1, 3) or not all(1 <= size <= MAX_SIZE for size in sizes):
        raise InputError(f"--sizes has {text!r}, but needs MxNxK, such as 1024x1024x1024")
    m, n, k = sizes if len(sizes) == 3 else sizes * 3
    return m, n, k


def _run(
    cases: list[Case], names: list[str] | None, warmup: int, rounds: int, output: Path | None
) -> None:
    contenders = _contenders(cases[0], names)
    if output:
        check_writable(output)
    gpu = require_gpu()
    races = dict.fromkeys(cases, contenders)
    measurements = recording.run_races(races, gpu, warmup=warmup, rounds=rounds, with_math=True)

    omissions = [
        f"{c.name} on {case} "
        + (
            f"needs {format_bytes(c.allocation(case, gpu) or 0)}, and did not fit"
            if c.takes(case, gpu)
            else f"needs a newer GPU than {gpu}"
        )
        for case in races
        for c in contenders
        if not any(m.case == case and m.is_of(c) for m in measurements)
    ]
    if not measurements:
        raise InputError(f"nothing could be timed: {omissions[-1]}")
    results = Results(describe_machine(gpu), measurements)
    _print(measurements, f"{results.machine}, TF32 off")
    for omission in omissions:
        print(f"Left out: {omission}")
    if output:
        save_results(results, output)
        print(f"Wrote {output}")


def _contenders(case: Case, names: list[str] | None) -> list[Contender]:
    able = [each for each in ladder_of(case.family) if DTYPES[case.dtype] in each.dtypes]
    for name in names or ():
        if stage(name) not in able:
            raise InputError(f"{name} is not a stage for {case.family} in {case.dtype}")
    return [Contender.of(each) for each in able if not names or each.name in names]


def _print(measurements: list[Measurement], title: str) -> None:
    peers = list(dict.fromkeys(peer for m in measurements for peer in m.peer_ms))
    family = measurements[0].case.family
    is_gemm, is_attention = family == "gemm", family == "attention"
    unit = "TB/s" if measurements[0].case.bound_by_bandwidth else "TFLOP/s"

    def row(m: Measurement) -> list[str]:
        name = " ".join([m.stage, *(f"{key}={value}" for key, value in m.tunables.items())])
        ratios = [m.speedup_over(peer) if peer in m.peer_ms else None for peer in peers]
        cells = [
            str(m.case),
            name,
            rounded(m.ms),
            rounded(m.tb_per_s if unit == "TB/s" else m.tflops),
        ]
        if is_gemm:
            return [*cells, *(f"{ratio:.1%}" for ratio in ratios)]
        cells += ["-" if ratio is None else f"{rounded(ratio)}x" for ratio in ratios]
        memory = (m.peak_bytes, m.saved_bytes or 0) if is_attention else ()
        return [*cells, *map(format_bytes, memory)]

    against = [f"of {peer}" if is_gemm else f"vs {peer}" for peer in peers]
    memory = ["Peak memory", "Memory saved"] if is_attention else []
    headings = ["Case", "Stage", "ms", unit, *against, *memory]
    print_table(headings, map(row, measurements), text_columns=2, title=title)
