"""The token ladder as a family, whose speed is in tokens per second."""

from typing import Annotated, Literal

from llmspeed_lab.core.family import Family, Unit
from llmspeed_lab.core.peers import LIMIT
from llmspeed_lab.core.suites import Command, Option, Samples, Suite, Variants
from llmspeed_lab.core.views import Checks, Climb, Sizes, Speed, Steps
from llmspeed_lab.engine.judging.case import COMPILED, HEADLINE_MODEL, STOCK, GenerationCase
from llmspeed_lab.engine.rungs import LADDER
from llmspeed_lab.engine.rungs.overlapped import OVERLAPPED
from llmspeed_lab.engine.shapes import SHAPES
from llmspeed_lab.families.weights import FITTED_TYPES
from llmspeed_lab.planning.engine.footprint import MOST_SEQUENCES

_LARGE = "llama-3-8b"
_TOP = (OVERLAPPED.name,)
_MOST_TOKENS = 2**16


def chosen_cases(
    models: Annotated[
        list[str] | None,
        Option(f"Shapes, of: {', '.join(SHAPES)}.", show_default=HEADLINE_MODEL),
    ] = None,
    batch: Annotated[int, Option("Sequences at once.", 1, MOST_SEQUENCES)] = 1,
    prompt: Annotated[int, Option("Tokens in each prompt.", 1, _MOST_TOKENS)] = 128,
    new: Annotated[int, Option("Tokens to generate.", 1, _MOST_TOKENS)] = 128,
    dtype: Literal["fp16", "bf16"] = "bf16",
    weights: Annotated[
        str, Option(f"Quantise them, to one of: {', '.join(FITTED_TYPES)}.", show_default=False)
    ] = "",
) -> list[GenerationCase]:
    """Tokens per second of the rungs, beside transformers and the limit that memory sets."""
    names = models or [HEADLINE_MODEL]
    return [GenerationCase(name, batch, prompt, new, dtype, weights.upper()) for name in names]


def _tiny(prompt: int, new: int, dtype: str = "bf16") -> GenerationCase:
    return GenerationCase("tiny", 1, prompt, new, dtype)


HEADLINE = GenerationCase()
STEPS = Steps(
    GenerationCase(new=10),
    _tiny(8, 2),
    {"prompt": (8, 64)},
    last_kernel="advance",
    kinds={
        "linear layers": ("gemm", "project"),
        "attention": ("decode", "attend", "merge"),
        "other ops": (),
    },
)
FAMILY = Family(
    "token",
    "generation",
    HEADLINE,
    LADDER,
    Unit.TOKENS_PER_S,
    Sizes("new tokens", "tokens", (128,)),
    colors=dict(
        zip(
            (rung.name for rung in LADDER),
            ("#DDAA33", "#228833", "#4477AA", "#AA3377"),
            strict=True,
        )
    ),
    peers=(LIMIT, COMPILED, STOCK),
    suites={
        "llamas": Suite([HEADLINE, GenerationCase(_LARGE)]),
        "other_models": Suite(
            [GenerationCase(name) for name in ("qwen2.5-0.5b", "qwen3-4b", "mistral-7b")], _TOP
        ),
        "batch": Suite([GenerationCase(_LARGE, batch) for batch in (1, 16)], _TOP),
        "quantized_generation": Suite(
            [GenerationCase(_LARGE, quantized_to=kind) for kind in ("Q4_K", "Q6_K")], _TOP
        ),
        "first_token": Suite([GenerationCase(_LARGE, prompt=4096, new=1)], _TOP),
    },
    variants={
        OVERLAPPED.name: Variants(
            HEADLINE,
            [{"overlap": level} for level in OVERLAPPED.tunables["overlap"]],
            ("one kernel after another", "a dependent launch", "and loads before the wait"),
        )
    },
    command=Command(chosen_cases, name="generation"),
    checks=Checks(
        "prompt×new tokens",
        ((20, 12), (1, 8), (70, 2)),
        _tiny,
        inputs="random weights and ids",
        rows_and_columns=("new token", "id in the vocabulary"),
        same_for_all=True,
        scaled=False,
    ),
    speed=Speed({"model": (HEADLINE_MODEL, _LARGE)}, recorded_dtypes=("bf16",)),
    climb=Climb("Generation"),
    steps=STEPS,
    samples=Samples(small=_tiny(5, 3), large=GenerationCase("tiny", 2, 1020, 8)),
)
