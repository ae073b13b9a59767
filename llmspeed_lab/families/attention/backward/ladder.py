"""The stage for attention's gradients, and the rule by which it picks its tiles."""

from llmspeed_lab.core.stage import ON_CUDA_CORES, Tuning
from llmspeed_lab.families.attention.backward.call import BackwardStage
from llmspeed_lab.families.attention.backward.passes import one_pass_wins
from llmspeed_lab.families.attention.backward.units import Units, choose_units
from llmspeed_lab.families.attention.forward.problem import AttentionProblem
from llmspeed_lab.jit.target import Target


def _tiles(problem: AttentionProblem, target: Target, units: Units) -> Tuning:
    """Large tiles that fit in the registers and the shared memory."""
    head_dim, has_64_kb = problem.head_dim, target.arch < 80
    if units == Units.WGMMA:
        own, step_keys, step_queries, stages = 128, 128, 128 if head_dim <= 64 else 64, 4
        if problem.capped:  # tanh takes registers of its own
            step_queries = min(step_queries, 96)
    elif units == Units.MMA:
        own = 32 if has_64_kb and head_dim > 192 else 64
        step_keys = step_queries = 64 if head_dim <= 64 else 32 if head_dim <= 128 else 16
        stages = 1 if has_64_kb else 2  # without cp.async, no copy runs ahead
    else:
        own = 64 if head_dim <= 64 else 32 if head_dim <= 128 else 8 if has_64_kb else 16
        step_keys = step_queries = 32 if head_dim <= (64 if has_64_kb else 128) else 16
        stages = 1
    return dict(
        units=int(units),
        own_queries=own,
        step_keys=step_keys,
        own_keys=own,
        step_queries=step_queries,
        stages=stages,
        passes=1 if one_pass_wins(problem, target, units) else 2,
    )


def _tune_backward(problem: AttentionProblem, target: Target) -> Tuning:
    return _tiles(problem, target, choose_units(problem, target))


_OWN_ROWS = (8, 16, 32, 64, 128, 192)
_STEP_ROWS = tuple(range(16, 129, 16))

BACKWARD = BackwardStage(
    "attention/backward",
    25,
    "gradients, from recomputed scores",
    ON_CUDA_CORES,
    tunables={
        "units": tuple(map(int, Units)),
        "own_queries": _OWN_ROWS,
        "step_keys": _STEP_ROWS,
        "own_keys": _OWN_ROWS,
        "step_queries": _STEP_ROWS,
        "stages": (1, 2, 3, 4),
        "passes": (1, 2),
    },
    tuning_rule=_tune_backward,
    tile_rule=_tiles,
)
