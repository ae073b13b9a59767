"""One family for each row kernel. All are bound by bandwidth."""

from collections.abc import Callable, Sequence
from typing import Any

from llmspeed_lab.core.family import Family, Unit
from llmspeed_lab.core.peers import EAGER
from llmspeed_lab.core.stage import Stage, Tuning
from llmspeed_lab.core.suites import Suite, Variants
from llmspeed_lab.core.views import Checks, Climb, Growth, Sizes, Speed
from llmspeed_lab.families.rows.case import (
    COMPILED,
    AddCase,
    NormCase,
    RowCase,
    SoftmaxCase,
    SumCase,
    SwigluCase,
)
from llmspeed_lab.families.rows.sample_case import SORTING, SampleCase
from llmspeed_lab.families.rows.stages.add import ADD
from llmspeed_lab.families.rows.stages.rms_norm import RMS_NORM
from llmspeed_lab.families.rows.stages.sample import SAMPLE
from llmspeed_lab.families.rows.stages.softmax import SOFTMAX
from llmspeed_lab.families.rows.stages.sum import SUM
from llmspeed_lab.families.rows.stages.swiglu import SWIGLU

_ROWS = Sizes("rows", "rows", (64, 256, 1024, 4096, 16384))
_SHAPES = [(24, 1000), (8, 4097), (33, 7), (1, 1)]
# A token, a batch and a prompt, from a small model's width to a large vocabulary.
_TIMED_SHAPES = [
    *((rows, 768) for rows in (1, 256, 16384)),
    *((rows, 4096) for rows in (1, 256, 16384)),
    *((rows, 14336) for rows in (16, 4096)),
    *((rows, 50257) for rows in (16, 1024)),
    *((rows, 131072) for rows in (1, 64, 2048)),
]
_LLAMA_VOCABULARY = 128256


def _suite(case: Callable[..., RowCase], **fields: Any) -> Suite:
    return Suite([case(*shape, compiled=True, **fields) for shape in _TIMED_SHAPES])


def _family(
    stage: Stage[Any],
    op: str,
    headline: RowCase,
    color: str,
    variants: Sequence[Tuning] = (),
    variants_on: RowCase | None = None,
    **fields: Any,
) -> Family:
    usual: dict[str, Any] = {
        "sizes": _ROWS,
        "checks": Checks("rows×columns", _SHAPES, type(headline)),
        "memory": Growth({"cols": 1024}, {"cols": 1024}, ", rows of 1,024"),
        "climb": Climb("Row kernels: bound by bandwidth", f"{op}, "),
        "variants": {stage.name: Variants(variants_on or headline, variants)} if variants else {},
    }
    colors = {stage.name: color}
    return Family(
        stage.family, op, headline, (stage,), Unit.TB_PER_S, colors=colors, **usual | fields
    )


FAMILIES = (
    _family(ADD, "a + b", AddCase(16384, 4096), "#88CCEE", [{"vectorized": n} for n in (0, 1)]),
    _family(
        SUM,
        "x.sum(-1)",
        SumCase(16384, 4096),
        "#44AA99",
        [{"method": n} for n in range(3)],
        SumCase(65536, 1024),  # in short rows the last steps count most
    ),
    _family(
        SOFTMAX,
        "x.softmax(-1)",
        SoftmaxCase(16384, 4096),
        "#117733",
        [{"passes": n} for n in (3, 2, 1)],
        SoftmaxCase(2048, 131072),  # caches would serve the later passes over shorter rows
        peers=(COMPILED, EAGER),
        suites={"softmax": _suite(SoftmaxCase)},
    ),
    _family(
        RMS_NORM,
        "RMSNorm",
        NormCase(16384, 4096, residual=True),
        "#999933",
        peers=(COMPILED, EAGER),
        suites={"rms_norm": _suite(NormCase), "add_rms_norm": _suite(NormCase, residual=True)},
        checks=Checks("rows×columns", _SHAPES, NormCase, {"residual": "residual"}),
        speed=Speed({"residual": (True, False)}),
    ),
    _family(
        SWIGLU,
        "silu(gate) * up",
        SwigluCase(16384, 4096),
        "#CC6677",
        peers=(COMPILED, EAGER),
        suites={"swiglu": _suite(SwigluCase)},
    ),
    _family(
        SAMPLE,
        "top-p sampling",
        SampleCase(64, _LLAMA_VOCABULARY),
        "#882255",
        [{"parts": n} for n in (1, 2, 4, 8)],
        SampleCase(1, _LLAMA_VOCABULARY),
        sizes=Sizes("sequences", "batch", (1, 4, 16, 64)),
        peers=(SORTING,),
        suites={
            "sample": Suite(
                [SampleCase(b, _LLAMA_VOCABULARY, top_k=k) for k in (0, 50) for b in (1, 64)]
            )
        },
        checks=Checks("batch×vocabulary", _SHAPES, SampleCase, same_for_all=True),
    ),
)
