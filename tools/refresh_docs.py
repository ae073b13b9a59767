"""Makes what the docs take from the registry and the recorded results.

That is the README's chart, and the text between each <!-- table: NAME --> and <!-- end -->.
"""

import functools
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import torch

from llmspeed_lab.bench.nsight import COUNTS
from llmspeed_lab.bench.profiles import NOT_RECORDED, StageProfile, recorded_profiles
from llmspeed_lab.bench.results import Measurement, not_yet, recorded
from llmspeed_lab.bench.speeds import RecordedSpeeds, is_stale
from llmspeed_lab.bench.suites import suites_of
from llmspeed_lab.core import registry
from llmspeed_lab.core.case import Case
from llmspeed_lab.core.family import Family, Unit
from llmspeed_lab.core.peers import LIMIT
from llmspeed_lab.core.registry import families, family_of, stage, stages
from llmspeed_lab.dtypes import ALL_DTYPES
from llmspeed_lab.jit.target import Target
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.units import format_bytes, rounded
from llmspeed_lab.widgets.climb_panel import ladders_panel

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CHART = "docs/images/climb.png"
_BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)

_CARDS = {
    75: "T4, RTX 20",
    80: "A100, A30",
    86: "A10, RTX 30",
    89: "L4, L40, RTX 40",
    90: "H100, H200",
    100: "B200",
    120: "RTX 50",
}
# The best stages that need no Hopper, each with the suites on which the manual sums it up.
_PORTABLE = {
    "gemm/mma": {
        "Squares": ["fp16_squares"],
        "Llama's layers": ["llama_layers", "thin_llama_layers"],
    },
    "attention/flash_mma": {
        "Small": ["small_attention"],
        "Large": ["large_attention"],
        "Real models' shapes": ["model_attention"],
    },
}
NO_RECORD = "*Not recorded yet.*\n"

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
    ladder = map(Contender.of, family_of(cases[0]).stages)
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
    warning += not_yet(", ".join(each.name for each in stages() if not recorded().has(each.name)))
    return f"Measured on an {recorded().machine}, with nvcc {recorded().machine.nvcc}.{warning}\n"


def _long_ladders() -> list[Family]:
    return [family for family in families() if len(family.stages) > 3]


def chart() -> str:
    """The picture and its caption, whose figures show a test when the picture is out of date."""
    cases = [family.headline for family in _long_ladders()]
    tops = [find(recorded_on([case])[-1], case) for case in cases]
    peers = [next(peer for peer in top.peer_ms if peer != LIMIT) for top in tops]
    ratios = "; ".join(
        f"`{top.stage}` {ratio(top, peer)} {peer}" for top, peer in zip(tops, peers, strict=True)
    )
    picture = f"![Each stage of the three ladders, beside what PyTorch runs]({CHART})"
    return f"{picture}\n\nThe last stages' speeds: {ratios}.\n{machine()}"


def draw_chart() -> None:
    ladders_panel(RecordedSpeeds(recorded()), _long_ladders()).save(ROOT / CHART)


def lessons() -> str:
    rows = [[f"[`{each.name}`](../notebooks/{each.notebook})", each.idea] for each in stages()]
    return markdown(["Stage, and its lesson", "The idea"], rows)


def ladders() -> str:
    """Of the families that have several stages."""
    rows = []
    for family in (each for each in families() if len(each.stages) > 1):
        unit = "" if family.unit is Unit.TFLOPS else f" {family.unit}"
        for each in family.stages:
            case, cells = family.case(family.usual_dtype(each.dtypes)), ["not recorded yet", ""]
            if recorded().has(each.name):
                found = find(each.name, case)
                against = ", ".join(f"{ratio(found, peer)} {peer}" for peer in family.peers)
                cells = [rounded(found.rate(family.unit)) + unit, against]
            rows.append([f"`{each.name}`", str(case), *cells])
    return markdown(["Stage", "Case", "TFLOP/s", "Against the library"], rows)


def suite(family: Family, cases: Sequence[Case]) -> str:
    """For the highest stage that has been recorded on it."""
    if not (names := recorded_on(cases)):
        return NO_RECORD
    found = [find(names[-1], case) for case in cases]
    raced = found[0].peer_ms  # where the family's library cannot go, a suite has peers of its own
    peers = family.peers if raced.keys() & family.peers else list(raced)
    columns = {str(family.unit): [rounded(m.rate(family.unit)) for m in found] + [""]}
    if family.unit is Unit.TB_PER_S:
        columns = {"µs": [rounded(1e3 * m.ms) for m in found] + [""]} | columns
    for peer in peers:
        columns[f"Against {peer}"] = [*(ratio(m, peer) for m in found), mean_ratio(found, peer)]
    rows = zip([*map(str, cases), "Geometric mean"], *columns.values(), strict=True)
    return markdown([f"`{names[-1]}` on", *columns], rows)


def whole_calls(family: Family, cases: Sequence[Case], stages: Sequence[str]) -> str:
    """Each stage of the suite, beside the peers that have raced on it."""
    ladder = [Contender.of(each) for each in family.stages if not stages or each.name in stages]
    if not (found := [m for case in cases for c in ladder if (m := recorded().find(c, case))]):
        return NO_RECORD
    peers = [peer for peer in family.peers if any(peer in m.peer_ms for m in found)]
    rows = [
        [
            str(m.case),
            f"`{m.stage}`",
            rounded(m.ms),
            rounded(m.rate(family.unit)),
            *(ratio(m, peer) for peer in peers),
            str(m.rounds),
        ]
        for m in found
    ]
    against = [f"Against {peer}" for peer in peers]
    return markdown(["Case", "Stage", "ms", family.unit, *against, "Rounds"], rows)


def other_suites() -> str:
    """Those to which no page gives a place, and the sizes of a family that has no other table."""
    placed = {block[2] for page in PAGES for block in _BLOCK.finditer(page.read_text("utf-8"))}
    sections = []
    for family in families():
        has_table = family.suites or family.experiments or len(family.stages) > 1
        for name, (cases, _) in (family.suites if has_table else suites_of(family)).items():
            if name not in placed:
                sections.append(f"\n## `{family.name}`: {name}\n\n{suite(family, cases)}")
    return "".join(sections)


def portable() -> str:
    rows = []
    for name, titles in _PORTABLE.items():
        family = registry.family(stage(name).family)
        peer = family.peers[0]
        for title, chosen in titles.items():
            found = [find(name, case) for each in chosen for case in family.suites[each].cases]
            rows.append([f"`{name}`", title, f"{mean_ratio(found, peer)} {peer}"])
    return markdown(["Stage", "Suite", "Against the library"], rows)


def experiment(name: str, headings: Row) -> str:
    if not (numbers := recorded().experiments.get(name)):
        return NO_RECORD
    return markdown(headings, ([key, f"{value:.2f}"] for key, value in numbers.items()))


def spread(name: str, heading: str) -> str:
    """Of an experiment's ratios, whose keys are "group: case"."""
    if not (numbers := recorded().experiments.get(name)):
        return NO_RECORD
    groups = defaultdict(list)
    for key, number in numbers.items():
        groups[key.partition(": ")[0]].append(number)
    rows = []
    for title, ratios in {**groups, "All": [*numbers.values()]}.items():
        figures = (statistics.geometric_mean(ratios), min(ratios), max(ratios))
        rows.append([title, str(len(ratios)), *(f"{each:.2f}×" for each in figures)])
    return markdown([heading, "Shapes", "Geometric mean", "Worst", "Best"], rows)


def side_by_side(suite_name: str) -> str:
    """Every stage that has been recorded on it, and the first peer."""
    (family,) = (each for each in families() if suite_name in each.suites)
    cases, peer, unit = family.suites[suite_name].cases, family.peers[0], family.unit
    names, rows = recorded_on(cases), []
    for case in cases:
        found = [find(name, case) for name in names]
        rates = [*(each.rate(unit) for each in found), unit.rate(case, found[-1].peer_ms[peer])]
        rows.append([str(case), *map(rounded, rates)])
    return markdown([f"{unit} on", *(f"`{name}`" for name in names), peer], rows)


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

    alike: dict[tuple[str, ...], list[str]] = {}
    for each in stages():
        dtypes = ", ".join(key for key, dtype in ALL_DTYPES.items() if dtype in each.dtypes)
        cells = (dtypes, *(cell(each.name, arch) for arch in _CARDS))
        alike.setdefault(cells, []).append(f"`{each.name}`")
    rows = ([", ".join(names), *cells] for cells, names in alike.items())
    return markdown(["Stages", "Their dtypes", *(f"sm_{arch}" for arch in _CARDS)], rows)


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

    notes = {name: note for family in families() for name, note in family.tracer_notes.items()}
    reasons: dict[str, int] = {}

    def numbered(name: str) -> str:
        """Each sentence of a note is a reason, and many stages have the same."""
        sentences = re.findall(r"\S.*?\.(?= |$)", notes.get(name, ""))
        numbers = [reasons.setdefault(each, len(reasons) + 1) for each in sentences]
        return ", ".join(map(str, sorted(numbers)))

    rows = [
        [f"`{p.job.stage}`", *(both(p, count) for count in COUNTS), numbered(p.job.stage)]
        for p in profiles.stages
    ]
    counts = [count.replace("_", " ").capitalize() for count in COUNTS]
    counted = markdown(["Stage", *counts, "Why they differ"], rows)
    legend = "".join(f"{number}. {reason}\n" for reason, number in reasons.items())
    return f"{counted}\n{legend}\n{profiles.provenance()}\n"


TABLES: dict[str, Callable[[], str]] = {
    "machine": machine,
    "chart": chart,
    "lessons": lessons,
    "cards": cards,
    "stages_by_gpu": stages_by_gpu,
    "ladders": ladders,
    "drawn_layers": lambda: spread("drawn_layers_speedup", "Against cuBLAS, for M of"),
    "awkward": lambda: side_by_side("awkward"),
    "alignment": lambda: side_by_side("alignment"),
    "other_suites": other_suites,
    "attention_errors": lambda: experiment("attention_error_ratio", ["Case", "Ours / SDPA's"]),
    "backward_passes": lambda: experiment("backward_passes_ms", ["Case", "ms"]),
    "gradient_errors": lambda: experiment("gradient_error_ratio", ["Case", "Ours / SDPA's"]),
    "prefill": lambda: experiment("llama_prefill_ms", ["Model", "ms"]),
    "fp8_cache": lambda: experiment("fp8_cache_tb_per_s", ["Kernel", "TB/s, read plus written"]),
    "quantized_prompt": lambda: experiment(
        "quantized_prompt_speedup", ["`lab.quantized_linear` on", "Against 16-bit cuBLAS"]
    ),
    "portable": portable,
    "overheads": overheads,
    "tracer": tracer,
}


def table(name: str) -> str:
    """Every suite has one, under its own name."""
    of_suites = {
        suite_name: functools.partial(whole_calls, family, *each)
        if family.unit is Unit.TOKENS_PER_S
        else functools.partial(suite, family, each.cases)
        for family in families()
        for suite_name, each in family.suites.items()
    }
    return (of_suites | TABLES)[name]()


def refreshed(text: str) -> str:
    return _BLOCK.sub(lambda block: block[1] + table(block[2]) + block[3], text)


if __name__ == "__main__":
    draw_chart()
    for page in PAGES:
        page.write_text(refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")
