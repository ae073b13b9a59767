"""The benchmark commands."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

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
from llmspeed_lab.bench.suites import Races, races_on, suites_of
from llmspeed_lab.cli.console import print_table
from llmspeed_lab.core.family import Family
from llmspeed_lab.core.registry import families, family_of, stage
from llmspeed_lab.core.suites import Option, Suite
from llmspeed_lab.errors import InputError
from llmspeed_lab.measure.timing import ROUNDS, WARMUP
from llmspeed_lab.units import format_bytes, rounded

app = typer.Typer(help="Time the stages against cuBLAS, SDPA and the like, on the GPU.")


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


def command_for(family: Family) -> Callable[..., None]:
    """Typer goes by a signature, and this one has the family's own options in front."""
    choose, known = family.command.cases, suites_of(family)
    own = own_options(family)
    which = f"Run these suites: {', '.join(known)}. " + (
        "The options above then do not apply." if choose else "By default all."
    )

    def command(
        suite: Annotated[list[str] | None, typer.Option("--suite", help=which)] = None,
        stages: Stages = None,
        warmup: Warmup = WARMUP,
        iterations: Iterations = ROUNDS,
        output: Output = None,
        **options: Any,
    ) -> None:
        if unknown := [name for name in suite or () if name not in known]:
            raise InputError(f"--suite is {unknown[0]!r}, but must be one of {', '.join(known)}")
        if suite and (moved := [p.name for p in own if options[p.name] != p.default]):
            raise InputError(f"a suite has its own cases: leave out --suite or {_flag(moved[0])}")
        chosen = (
            [Suite(choose(**options))]
            if choose and not suite
            else [known[name] for name in suite or known]
        )
        _run(_races(family, chosen, stages), warmup, iterations, output)

    *common, _ = inspect.signature(command).parameters.values()
    signature = inspect.Signature([*map(_as_typer_option, own), *common])
    command.__dict__["__signature__"] = signature
    command.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
    command.__doc__ = choose.__doc__ if choose else f"Time {family.op}, on its suites."
    return command


def own_options(family: Family) -> list[inspect.Parameter]:
    choose = family.command.cases
    return list(inspect.signature(choose).parameters.values()) if choose else []


def _as_typer_option(parameter: inspect.Parameter) -> inspect.Parameter:
    kind, option = parameter.annotation, Option()
    if get_origin(kind) is Annotated:
        kind, option = get_args(kind)
    described = typer.Option(_flag(parameter.name), **option._asdict())
    return parameter.replace(annotation=Annotated[kind, described])


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


for _family in families():
    app.command(_family.command.name or _family.name, cls=ListOptions)(command_for(_family))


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
    shown = [m for m in results.measurements if not chosen or m.stage in chosen]
    for family in families():
        rows = [m for m in shown if family_of(m.case) is family]
        if rows:
            _print(rows, str(results.machine))
    print(f"Wrote {output}")


def _races(family: Family, suites: list[Suite], names: list[str] | None) -> Races:
    """A stage that is named races on every case that it takes."""
    asked = [stage(name).name for name in names or ()]
    races = races_on(family, [Suite(each.cases, asked or each.stages) for each in suites])
    racing = {contender.name for field in races.values() for contender in field}
    if absent := [name for name in asked if name not in racing]:
        dtypes = " or ".join(dict.fromkeys(case.dtype for each in suites for case in each.cases))
        raise InputError(f"{absent[0]} is not a stage for {family.name} in {dtypes}")
    return races


def _run(races: Races, warmup: int, rounds: int, output: Path | None) -> None:
    if output:
        check_writable(output)
    gpu = require_gpu()
    measurements = recording.run_races(races, gpu, warmup=warmup, rounds=rounds, with_unfused=True)

    omissions = [
        f"{c.name} on {case} "
        + (
            f"needs {format_bytes(c.allocation(case, gpu) or 0)}, and did not fit"
            if c.takes(case, gpu)
            else f"needs a newer GPU than {gpu}"
        )
        for case, field in races.items()
        for c in field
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


def _print(measurements: list[Measurement], title: str) -> None:
    peers = list(dict.fromkeys(peer for m in measurements for peer in m.peer_ms))
    family = family_of(measurements[0].case)
    as_share, shows_memory = family.command.as_share, family.command.shows_memory

    def row(m: Measurement) -> list[str]:
        name = " ".join([m.stage, *(f"{key}={value}" for key, value in m.tunables.items())])
        ratios = [m.speedup_over(peer) if peer in m.peer_ms else None for peer in peers]
        cells = [str(m.case), name, rounded(m.ms), rounded(m.rate(family.unit))]
        if as_share:
            return [*cells, *(f"{ratio:.1%}" for ratio in ratios)]
        cells += ["-" if ratio is None else f"{rounded(ratio)}x" for ratio in ratios]
        memory = (m.peak_bytes, m.saved_bytes or 0) if shows_memory else ()
        return [*cells, *map(format_bytes, memory)]

    against = [f"of {peer}" if as_share else f"vs {peer}" for peer in peers]
    memory = ["Peak memory", "Memory saved"] if shows_memory else []
    headings = ["Case", "Stage", "ms", family.unit, *against, *memory]
    print_table(headings, map(row, measurements), text_columns=2, title=title)
