"""One family for each row kernel. Their speed is in bytes per second."""

from collections.abc import Callable
from typing import Any

from llmspeed_lab.core.family import Family, QuickCall, Unit
from llmspeed_lab.core.peers import EAGER
from llmspeed_lab.core.stage import Stage
from llmspeed_lab.core.suites import Suite, Variants
from llmspeed_lab.core.views import Checks, Climb, Growth, Sizes, Speed, Spotlight
from llmspeed_lab.families.rows.case import (
    COMPILED,
    AddCase,
    NormCase,
    RowCase,
    SoftmaxCase,
    SumCase,
    SwigluCase,
)
from llmspeed_lab.families.rows.experiments import add_in_l2_tb_per_s
from llmspeed_lab.families.rows.ops import rms_norm, softmax, swiglu
from llmspeed_lab.families.rows.sample_case import SORTING, SampleCase
from llmspeed_lab.families.rows.stages.add import ADD
from llmspeed_lab.families.rows.stages.rms_norm import RMS_NORM
from llmspeed_lab.families.rows.stages.sample import SAMPLE
from llmspeed_lab.families.rows.stages.softmax import SOFTMAX
from llmspeed_lab.families.rows.stages.sum import SUM, SUM_METHODS
from llmspeed_lab.families.rows.stages.swiglu import SWIGLU

_PLOT = "Row kernels"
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
_DRAWS = [SampleCase(batch, _LLAMA_VOCABULARY, top_k=k) for k in (0, 50) for batch in (1, 64)]


def _suite(case: Callable[..., RowCase], **fields: Any) -> Suite:
    return Suite([case(*shape, compiled=True, **fields) for shape in _TIMED_SHAPES])


def _beside_compiled(*cases: RowCase) -> Spotlight:
    """Only a few, since a live panel waits for torch.compile on each."""
    labels = (str(case).replace(f" {case.dtype}", "").replace(" with", "\nwith") for case in cases)
    return Spotlight("Rows × columns, bf16", "", dict(zip(labels, cases, strict=True)), {})


def _family(stage: Stage[Any], op: str, headline: RowCase, color: str, **fields: Any) -> Family:
    usual: dict[str, Any] = {
        "sizes": _ROWS,
        "checks": Checks("rows×columns", _SHAPES, type(headline)),
        "memory": Growth({"cols": 1024}, {"cols": 1024}, ", rows of 1,024", "{:,} rows"),
        "climb": Climb(_PLOT),
    }
    colors = {stage.name: color}
    return Family(
        stage.family, op, headline, (stage,), Unit.TB_PER_S, colors=colors, **usual | fields
    )


FAMILIES = (
    _family(
        ADD,
        "a + b",
        AddCase(16384, 4096),
        "#77AADD",
        suites={"add": Suite([AddCase(rows, 4096) for rows in _ROWS.values[::2]])},
        variants={
            ADD.name: Variants(
                AddCase(16384, 4096),
                [{"vectorized": 0}, {"vectorized": 1}],
                ("an element to a thread", "16 bytes to a thread"),
            )
        },
        experiments=(add_in_l2_tb_per_s,),
    ),
    _family(
        SUM,
        "x.sum(-1)",
        SumCase(16384, 4096),
        "#44BB99",
        suites={"sum": Suite([SumCase(rows, 4096) for rows in _ROWS.values[::2]])},
        variants={
            SUM.name: Variants(
                SumCase(65536, 1024),  # in short rows the last steps count most
                [{"method": method} for method in range(len(SUM_METHODS))],
                SUM_METHODS,
            )
        },
        checks=Checks("rows×columns", _SHAPES, SumCase, rows_and_columns=("", "row")),
        tracer_notes={SUM.name: "nvcc reads the four warps' sums as one vector."},
    ),
    _family(
        SOFTMAX,
        "x.softmax(-1)",
        SoftmaxCase(16384, 4096),
        "#AAAA00",
        peers=(COMPILED, EAGER),
        suites={"softmax": _suite(SoftmaxCase)},
        variants={
            SOFTMAX.name: Variants(
                SoftmaxCase(1024, 131072),  # caches would serve the later passes over shorter rows
                [{"passes": passes} for passes in (3, 2, 1)],
                ("three passes", "online", "in registers"),
            )
        },
        speed=Speed(
            spotlight=_beside_compiled(
                SoftmaxCase(16384, 4096, compiled=True),
                SoftmaxCase(64, 131072, compiled=True),
                SoftmaxCase(1, 131072, compiled=True),
            )
        ),
        ops_like={softmax: SOFTMAX},
        quick_call=QuickCall("softmax", softmax, SoftmaxCase(3, 4097, "fp16")),
    ),
    _family(
        RMS_NORM,
        "RMSNorm",
        NormCase(16384, 4096),
        "#EE8866",
        peers=(COMPILED, EAGER),
        suites={"rms_norm": _suite(NormCase), "add_rms_norm": _suite(NormCase, residual=True)},
        variants={
            RMS_NORM.name: Variants(
                NormCase(16384, 4096), [dict(vectors=n, warps=16 // n) for n in (1, 2, 4, 8)]
            )
        },
        checks=Checks("rows×columns", _SHAPES, NormCase, {"residual": "residual"}),
        speed=Speed(
            {"residual": (False, True)},
            spotlight=_beside_compiled(
                NormCase(16384, 4096, compiled=True),
                NormCase(16384, 4096, compiled=True, residual=True),
                NormCase(1, 4096, compiled=True, residual=True),
            ),
        ),
        ops_like={rms_norm: RMS_NORM},
    ),
    _family(
        SWIGLU,
        "silu(gate) * up",
        SwigluCase(16384, 4096),
        "#CC99BB",
        peers=(COMPILED, EAGER),
        suites={"swiglu": _suite(SwigluCase)},
        speed=Speed(
            spotlight=_beside_compiled(
                SwigluCase(4096, 14336, compiled=True), SwigluCase(16, 14336, compiled=True)
            )
        ),
        ops_like={swiglu: SWIGLU},
    ),
    _family(
        SAMPLE,
        "top-p sampling",
        SampleCase(64, _LLAMA_VOCABULARY),
        "#664433",
        sizes=Sizes("sequences", "batch", (1, 4, 16, 64)),
        peers=(SORTING,),
        suites={"sample": Suite(_DRAWS)},
        variants={
            SAMPLE.name: Variants(
                SampleCase(64, _LLAMA_VOCABULARY),
                [*(dict(warps=warps, parts=1) for warps in (4, 8, 16, 32)), {}],
            )
        },
        checks=Checks(
            "batch×vocabulary",
            _SHAPES,
            SampleCase,
            inputs="random normal logits",
            rows_and_columns=("token id", "sequence"),
            same_for_all=True,
        ),
        memory=Growth(
            {"cols": 256}, {"cols": 256}, ", a vocabulary of 256, top_p=0.9", "batch {:,}"
        ),
        speed=Speed(
            spotlight=Spotlight(
                "Batch and filters, bf16",
                "",
                {
                    f"B={c.rows}, top_p" + f"\nand top_k={c.top_k}" * bool(c.top_k): c
                    for c in _DRAWS
                },
                {},
            )
        ),
        tracer_notes={
            SAMPLE.name: "nvcc moves a `Race` word by word, where the tracer sees one access."
        },
    ),
)
