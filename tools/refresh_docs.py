"""Makes what the docs take from the registry and the recorded results.

That is the README's chart, and the text between each <!-- table: NAME --> and <!-- end -->.
"""

import functools
import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import torch

from llmspeed_lab.bench import suites
from llmspeed_lab.bench.nsight import COUNTS
from llmspeed_lab.bench.profiles import NOT_RECORDED, StageProfile, recorded_profiles
from llmspeed_lab.bench.results import CASE_TYPES, Measurement, recorded
from llmspeed_lab.bench.speeds import RecordedSpeeds, is_stale
from llmspeed_lab.core.case import Case
from llmspeed_lab.core.registry import ladder_of, stage, stages
from llmspeed_lab.dtypes import ALL_DTYPES
from llmspeed_lab.jit.target import Target
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.peers import (
    CUBLAS,
    DENSE_FP8,
    INT_MM,
    SCALED_GROUPED_MM,
    SCALED_MM,
    SDPA_CUDNN,
    SDPA_FLASH,
)
from llmspeed_lab.units import format_bytes, rounded
from llmspeed_lab.widgets.climb_panel import HEIGHT_INCHES, draw_climb, has_library, headline_case
from llmspeed_lab.widgets.panel import Panel

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CHART = "docs/images/climb.png"
_BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)

# By stage, why Nsight Compute's counts differ from the tracer's. A test asks for each one.
_BROADCAST = "Lanes that read the same vector share a wavefront."
_CP_ASYNC = "`cp.async` writes shared memory by a path that ncu does not count as a store."
_TMA = "ncu's counters are of the threads' own accesses, and TMA's go past them."
_CLASHES = "The few further wavefronts and conflicts vary from run to run."
_MBARRIERS = "The tracer leaves out the mbarriers."
_CONTENTION = "Accesses made while `wgmma` reads shared memory seem to take further wavefronts."
REASONS = {
    "gemm/tiled": "nvcc merges four reads of the tile of `a` into one.",
    "gemm/register": _BROADCAST,
    "gemm/mma": f"{_CP_ASYNC} {_CLASHES}",
    "gemm/wgmma": _TMA,
    "gemm/persistent": _TMA,
    "attention/tiled": _BROADCAST,
    "attention/flash": _BROADCAST,
    "attention/flash_mma": _CP_ASYNC,
    "attention/flash_hopper": f"{_TMA} {_BROADCAST} {_MBARRIERS}",
    "attention/backward": (
        f"As for `attention/flash_hopper`. {_CONTENTION} On a GPU the forward has other tiles."
    ),
    "gemm/int8": _TMA,
    "gemm/fp8": f"{_TMA} {_MBARRIERS} {_CONTENTION}",
    "gemm/grouped": "As for `gemm/fp8`.",
    "kv_cache/fp8": "nvcc cuts each vector store into four, and L1 joins only most of them again.",
    "attention/decode": f"nvcc merges the accesses to `max` and `sum`. {_BROADCAST}",
}

_CARDS = {
    75: "T4, RTX 20",
    80: "A100, A30",
    86: "A10, RTX 30",
    89: "L4, L40, RTX 40",
    90: "H100, H200",
    100: "B200",
    120: "RTX 50",
}
_SDPA = [SDPA_FLASH, SDPA_CUDNN]
_LADDERS = ("gemm", "attention")
_PEERS = {
    "gemm": [CUBLAS],
    "attention": _SDPA,
    "backward": _SDPA,
    "int8": [INT_MM],
    "fp8": [SCALED_MM],
    "grouped": [SCALED_GROUPED_MM, DENSE_FP8],
}
NO_RECORD = "*Not measured yet.*\n"

Row = Sequence[str]


def markdown(headings: Row, rows: Iterable[Row]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def find(name: str, case: Case) -> Measurement:
    measurement = recorded().find(Contender.of(stage(name)), case)
    assert measurement, f"{name} has not been recorded on {case}"
    return measurement


def recorded_on(cases: Sequence[Case]) -> list[str]:
    """The stages that have a time on every one of these cases, in teaching order."""
    ladder = map(Contender.of, ladder_of(cases[0].family))
    return [each.name for each in ladder if all(recorded().find(each, case) for case in cases)]


def ratio(measurement: Measurement, peer: str) -> str:
    if peer not in measurement.peer_ms:
        return "n/a"
    return f"{rounded(measurement.speedup_over(peer), 2 + (measurement.speedup_over(peer) >= 1))}×"


def mean_ratio(measurements: Sequence[Measurement], peer: str) -> str:
    ratios = [each.speedup_over(peer) for each in measurements if peer in each.peer_ms]
    return f"{statistics.geometric_mean(ratios):.2f}×" if ratios else "n/a"


def machine() -> str:
    stale = [each.name for each in stages() if is_stale(recorded(), Contender.of(each))]
    warning = f" **Changed since: {', '.join(stale)}.**" if stale else ""
    return f"Measured on an {recorded().machine}, with nvcc {recorded().machine.nvcc}.{warning}\n"


def against_peers(found: Measurement) -> str:
    return ", ".join(f"{ratio(found, peer)} {peer}" for peer in _PEERS[found.case.family])


def chart() -> str:
    """The picture and its caption, whose figures show a test when the picture is out of date."""
    cases = [*map(headline_case, CASE_TYPES)]
    tops = [find(name, case) for case in cases for name in recorded_on([case])[-1:]]
    ratios = ", ".join(
        f"`{top.stage}` {ratio(top, next(iter(top.peer_ms)))}" for top in tops if has_library(top)
    )
    bandwidth = recorded().experiments["ceilings"]["memory TB/s"]
    shares = "".join(
        f"`{top.stage}`, for which PyTorch has no kernel, reaches {top.tb_per_s / bandwidth:.0%} "
        "of the bandwidth of a large copy.\n"
        for top in tops
        if not has_library(top)
    )
    picture = f"![The speed of every stage, beside PyTorch's kernel for the same work]({CHART})"
    return f"{picture}\n\nAgainst the grey bar below each: {ratios}.\n{shares}{machine()}"


def draw_chart() -> None:
    draw = functools.partial(draw_climb, size=suites.SIZES[-1], speeds=RecordedSpeeds(recorded()))
    Panel("The climb", draw, height=HEIGHT_INCHES).save(ROOT / CHART)


def lessons() -> str:
    rows = [[f"[`{each.name}`](notebooks/{each.notebook})", each.idea] for each in stages()]
    return markdown(["Lesson", "The idea"], rows)


def ladders() -> str:
    rows = []
    for family in _LADDERS:
        for each in ladder_of(family):
            dtype = "fp32" if family == "gemm" and ALL_DTYPES["fp32"] in each.dtypes else "fp16"
            found = find(each.name, suites.headline(family, dtype))
            cells = [str(found.case), rounded(found.tflops), against_peers(found)]
            rows.append([f"`{each.name}`", *cells])
    return markdown(["Stage", "Case", "TFLOP/s", "Against the library"], rows)


def suite(cases: Sequence[Case]) -> str:
    """For the highest stage that has been recorded on it."""
    if not (names := recorded_on(cases)):
        return NO_RECORD
    name, peers = names[-1], _PEERS[cases[0].family]
    found = [find(name, case) for case in cases]
    rows = [[str(m.case), rounded(m.tflops), *(ratio(m, peer) for peer in peers)] for m in found]
    rows.append(["Geometric mean", "", *(mean_ratio(found, peer) for peer in peers)])
    return markdown([f"`{name}` on", "TFLOP/s", *(f"Against {peer}" for peer in peers)], rows)


def bandwidths(cases: Sequence[Case]) -> str:
    found = [find("attention/decode", case) for case in cases]
    rows = [
        [str(m.case), rounded(1e3 * m.ms), rounded(m.tb_per_s), ratio(m, SDPA_CUDNN)] for m in found
    ]
    rows.append(["Geometric mean", "", "", mean_ratio(found, SDPA_CUDNN)])
    return markdown(["`attention/decode` on", "µs", "TB/s", f"Against {SDPA_CUDNN}"], rows)


def portable() -> str:
    products = {"Squares": _squares("fp16"), "Llama's layers": suites.LLAMA_LAYERS}
    heads = {
        "Small": suites.SMALL_ATTENTION,
        "Large": suites.LARGE_ATTENTION,
        "Real models' shapes": suites.MODEL_ATTENTION,
    }
    rows = [
        [f"`{name}`", title, f"{mean_ratio([find(name, case) for case in cases], peer)} {peer}"]
        for name, peer, its_suites in [
            ("gemm/mma", CUBLAS, products),
            ("attention/flash_mma", SDPA_FLASH, heads),
        ]
        for title, cases in its_suites.items()
    ]
    return markdown(["Stage", "Suite", "Against the library"], rows)


def experiment(name: str, headings: Row) -> str:
    if not (numbers := recorded().experiments.get(name)):
        return NO_RECORD
    return markdown(headings, ([key, f"{value:.2f}"] for key, value in numbers.items()))


def alignment() -> str:
    names, rows = recorded_on(suites.NEAR_A_TILE), []
    for case in suites.NEAR_A_TILE:
        found = [find(name, case) for name in names]
        rates = [*(each.tflops for each in found), found[-1].peer_tflops(CUBLAS)]
        rows.append([str(case), *map(rounded, rates)])
    return markdown(["TFLOP/s on", *(f"`{name}`" for name in names), CUBLAS], rows)


def _gpu(arch: int) -> Target:
    return Target(torch.device("cuda"), arch, multiprocessors=1)


def cards() -> str:
    rows = [
        [f"sm_{arch}", names, format_bytes(_gpu(arch).max_shared_bytes)]
        for arch, names in _CARDS.items()
    ]
    return markdown(["Architecture", "Cards", "Shared memory per block"], rows)


def stages_by_gpu() -> str:
    def cell(name: str, arch: int) -> str:
        able = [key for key, dtype in ALL_DTYPES.items() if stage(name).runs_on(_gpu(arch), dtype)]
        return "all" if len(able) == len(stage(name).dtypes) else ", ".join(able) or "no"

    rows = []
    for each in stages():
        dtypes = ", ".join(key for key, dtype in ALL_DTYPES.items() if dtype in each.dtypes)
        rows.append([f"`{each.name}`", dtypes, *(cell(each.name, arch) for arch in _CARDS)])
    return markdown(["Stage", "Its dtypes", *(f"sm_{arch}" for arch in _CARDS)], rows)


def overheads() -> str:
    experiments = recorded().experiments
    eager, workspace = experiments["eager_call_us"], experiments["flash_workspace_bytes"]
    calls = {"gemm": "torch.mm", "tensor_core_gemm": "torch.mm", "flash_attention": "SDPA"}
    rows = [
        [f"Eager `{op}`, tiny input", f"{eager[op]:.1f} µs; {peer} takes {eager[peer]:.1f} µs"]
        for op, peer in calls.items()
    ]
    rows += [
        [
            "First `flash_attention` call, empty cache",
            f"{experiments['cold_build_s']['first call']:.1f} s",
        ],
        [
            "First call in a new process, build cached",
            f"{experiments['first_calls_ms']['call 1'] / 1e3:.2f} s",
        ],
        [
            "`flash_attention`'s memory beyond inputs and output, B=1 H=8 N=16384 D=64",
            f"{format_bytes(workspace['plain'])}; "
            f"{format_bytes(workspace['with return_lse'])} with `return_lse`",
        ],
    ]
    return markdown(["What", "Cost"], rows)


def tracer() -> str:
    profiles = recorded_profiles()
    if profiles is None:
        return f"{NOT_RECORDED}\n"

    def both(profile: StageProfile, count: str) -> str:
        traced, counted = profile.counted_by_tracer[count], profile.counted_by_ncu[count]
        if counted == traced:
            return f"{traced:,}"
        return f"{traced:,} / {'n/a' if counted is None else format(counted, ',')}"

    rows = [
        [f"`{p.job.stage}`", *(both(p, count) for count in COUNTS), REASONS.get(p.job.stage, "")]
        for p in profiles.stages
    ]
    counts = [count.replace("_", " ").capitalize() for count in COUNTS]
    return f"{markdown(['Stage', *counts, 'Why they differ'], rows)}\n{profiles.provenance()}\n"


def _squares(dtype: str) -> list[Case]:
    return [suites.square(size, dtype) for size in suites.SQUARE_SIZES]


TABLES: dict[str, Callable[[], str]] = {
    "machine": machine,
    "chart": chart,
    "lessons": lessons,
    "cards": cards,
    "stages_by_gpu": stages_by_gpu,
    "ladders": ladders,
    "alignment": alignment,
    "fp32_squares": lambda: suite(_squares("fp32")),
    "fp16_squares": lambda: suite(_squares("fp16")),
    "squares_to_fp32": lambda: suite(suites.SQUARES_TO_FP32),
    "llama_layers": lambda: suite([case for case in suites.LLAMA_LAYERS if case.m > 128]),
    "thin_llama_layers": lambda: suite([case for case in suites.LLAMA_LAYERS if case.m <= 128]),
    "off_the_tile": lambda: suite(suites.OFF_THE_TILE),
    "awkward": lambda: suite(suites.AWKWARD),
    "small_attention": lambda: suite(suites.SMALL_ATTENTION),
    "large_attention": lambda: suite(suites.LARGE_ATTENTION),
    "model_attention": lambda: suite(suites.MODEL_ATTENTION),
    "attention_errors": lambda: experiment("attention_error_ratio", ["Case", "Ours / SDPA's"]),
    "training": lambda: suite(suites.TRAINING),
    "gradient_errors": lambda: experiment("gradient_error_ratio", ["Case", "Ours / SDPA's"]),
    "int8": lambda: suite([case for case in suites.INT8_SQUARES if not case.row_major_b]),
    "int8_row_major": lambda: suite([case for case in suites.INT8_SQUARES if case.row_major_b]),
    "fp8": lambda: suite(suites.FP8_SQUARES),
    "groups": lambda: suite(suites.GROUPS),
    "prefill": lambda: experiment("llama_prefill_ms", ["Model", "ms"]),
    "decode": lambda: bandwidths(suites.DECODE),
    "fp8_decode": lambda: bandwidths(suites.FP8_DECODE),
    "fp8_cache": lambda: experiment("fp8_cache_tb_per_s", ["Kernel", "TB/s, read plus written"]),
    "portable": portable,
    "overheads": overheads,
    "tracer": tracer,
}


def refreshed(text: str) -> str:
    return _BLOCK.sub(lambda block: block[1] + TABLES[block[2]]() + block[3], text)


if __name__ == "__main__":
    draw_chart()
    for page in PAGES:
        page.write_text(refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")
