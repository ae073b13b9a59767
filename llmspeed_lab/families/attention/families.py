"""The families of attention and of its gradients."""

import functools
from dataclasses import asdict, replace

from llmspeed_lab.core.family import Family, QuickCall
from llmspeed_lab.core.suites import Command, Samples, Suite, Variants
from llmspeed_lab.core.tracer_notes import (
    BROADCAST,
    CONTENTION,
    CP_ASYNC,
    MBARRIERS,
    TMA,
    UNEXPLAINED,
)
from llmspeed_lab.core.views import Checks, Climb, Growth, Recognition, Sizes, Speed
from llmspeed_lab.families.attention.backward.case import BackwardCase
from llmspeed_lab.families.attention.backward.ladder import BACKWARD
from llmspeed_lab.families.attention.experiments import (
    TRAINING,
    attention_error_ratio,
    backward_passes_ms,
    flash_workspace_bytes,
    gradient_error_ratio,
)
from llmspeed_lab.families.attention.forward import suites
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.families.attention.forward.ladder import LADDER
from llmspeed_lab.families.attention.ops import flash_attention
from llmspeed_lab.families.attention.peers import SDPA_CUDNN, SDPA_FLASH, SDPA_LINES

_MEMORY = Growth(
    allocated={"batch": 1, "heads": 8},
    traced={"batch": 1, "heads": 1},
    note=", head_dim 64, 8 heads on the left and one on the right",
)


def _samples(case: type[AttentionCase]) -> Samples:
    return Samples(
        small=case(1, 1, 70, 64),
        unaligned=case(2, 2, 70, 36),
        ragged=case(1, 2, 140, 64, causal=True),
        whole_tiles=case(1, 1, 128, 64),
        large=case(3, 16, 700, 64, causal=True, group=2, token_major=True),
    )


ATTENTION = Family(
    "attention",
    "attention",
    suites.HEADLINE,
    LADDER,
    sizes=Sizes("sequence length"),
    colors={
        "attention/naive": "#D55E00",
        "attention/tiled": "#E69F00",
        "attention/flash": "#009E73",
        "attention/flash_mma": "#0072B2",
        "attention/flash_hopper": "#CC79A7",
    },
    peers=(SDPA_FLASH, SDPA_CUDNN),
    suites=suites.SUITES,
    variants=suites.VARIANTS,
    experiments=(flash_workspace_bytes, attention_error_ratio),
    command=Command(suites.chosen_cases, shows_memory=True),
    checks=Checks(
        "length×head_dim",
        [(150, 64), (256, 64), (65, 40), (100, 128)],
        functools.partial(AttentionCase, 1, 2),
        switches={"causal": "causal"},
        rows_and_columns=("query", "dimension"),
    ),
    memory=_MEMORY,
    speed=Speed({"head_dim": suites.USUAL_HEAD_DIMS, "causal": (False, True)}, SDPA_LINES),
    climb=Climb("Attention", "Forward, "),
    recognition=Recognition(
        "it is fn(q, k, v, is_causal=False)",
        AttentionCase(1, 2, 128, 64),
        arguments=3,
        names=(["q", "k", "v"], ["query", "key", "value"], ["queries", "keys", "values"]),
        keyword="is_causal",
        by_values=True,
    ),
    samples=replace(_samples(AttentionCase), profiled=AttentionCase(1, 1, 128, 64)),
    quick_call=QuickCall("attention", flash_attention, AttentionCase(1, 2, 100, 64, causal=True)),
    tracer_notes={
        "attention/tiled": BROADCAST,
        "attention/flash": f"{BROADCAST} {UNEXPLAINED}",
        "attention/flash_mma": CP_ASYNC,
        "attention/flash_hopper": f"{TMA} {BROADCAST} {MBARRIERS}",
    },
)

_MASKED_TRAINING = [BackwardCase(**asdict(case)) for case in suites.MASKED_ATTENTION]
GRADIENTS = Family(
    "backward",
    "attention's gradients",
    BackwardCase(2, 8, 4096, 64),
    (BACKWARD,),
    sizes=ATTENTION.sizes,
    colors={"attention/backward": "#6A3D9A"},
    peers=ATTENTION.peers,
    suites={"training": Suite(TRAINING), "masked_training": Suite(_MASKED_TRAINING)},
    variants={
        "attention/backward": Variants(
            BackwardCase(2, 8, 4096, 64),
            [
                dict(units=0),
                *(dict(units=1, step_keys=n, step_queries=n) for n in (16, 64)),
                dict(passes=2),
            ],
            ["CUDA cores", "mma.sync, steps of 16", "mma.sync, steps of 64", "wgmma, if on Hopper"],
            speed_only=True,
        )
    },
    experiments=(gradient_error_ratio, backward_passes_ms),
    checks=replace(
        ATTENTION.checks,
        shapes=[(100, 64), (128, 64), (65, 40), (70, 128)],
        case=functools.partial(BackwardCase, 1, 2),
        rows_and_columns=("token, in any gradient", "dimension"),
    ),
    memory=replace(
        _MEMORY,
        note=f"{_MEMORY.note}. The result is the three gradients, and the forward pass counts too",
    ),
    speed=ATTENTION.speed,
    climb=Climb("Attention", "With gradients, "),
    samples=_samples(BackwardCase),
    tracer_notes={
        "attention/backward": (
            f"{TMA} {BROADCAST} {MBARRIERS} {CONTENTION} On a GPU the forward has other tiles."
        )
    },
)
