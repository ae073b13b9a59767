"""When attention/backward makes one pass and not two, and what that allocates."""

from llmspeed_lab.core.stage import Tuning
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.attention.backward.units import Units, padded_head_dim
from llmspeed_lab.families.attention.forward.problem import AttentionProblem
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div, round_up

_ROW_TERMS_BYTES = 8
# As in cuda/attention/backward_dq_sums.cuh: a step of queries has two patches of FP32 sums.
_STEP_PATCHES, _COUNTER_BYTES = 2, 8
_STEP_SUMS = _STEP_PATCHES * 64 * 64
_OWN_KEYS = 128

_MOST_SUM_BYTES = 512 * 2**20
_LEAST_LENGTH = 1024  # below it, the copy of dq takes most of what was gained
_LEAST_BUSY_SHARE = 0.85  # of the multiprocessors, over all rounds


def one_pass_tiles(problem: AttentionProblem) -> Tuning:
    """It is built for no others."""
    width = padded_head_dim(problem.head_dim, Units.WGMMA)
    return {"own_keys": _OWN_KEYS, "step_queries": _STEP_SUMS // width}


def one_pass_wins(p: AttentionProblem, target: Target, units: Units) -> bool:
    """With fewer queries than keys its blocks queue, and with more the sums fall out of L2."""
    if target.emulated or not _can_take_one_pass(p, units):
        return False
    tiles_per_job = 2 if p.causal else 1
    heads, tiles = p.batch * p.kv_heads, ceil_div(p.kv_len, _OWN_KEYS)
    places = round_up(ceil_div(heads, tiles_per_job) * tiles, target.multiprocessors)
    return (
        p.q_len == p.kv_len >= _LEAST_LENGTH
        and heads * tiles >= _LEAST_BUSY_SHARE * places * tiles_per_job
        and 0 < _sum_bytes(p) <= _MOST_SUM_BYTES
    )


def check_one_pass(problem: AttentionProblem, tuning: Tuning) -> None:
    if not _can_take_one_pass(problem, Units(tuning["units"])):
        raise InputError(
            "passes is 1, which needs units=2 (16 bits on Hopper, with a head_dim up to 128), and "
            "no padding, window, soft cap or packing"
        )
    for name, size in one_pass_tiles(problem).items():
        if tuning[name] != size:
            raise InputError(f"{name} is {tuning[name]}, but with passes=1 it must be {size}")
    if tuning["stages"] < 2:
        raise InputError("stages is 1, but with passes=1 it must be at least 2")


def workspace_bytes(problem: AttentionProblem, passes: int) -> int:
    row_terms = problem.batch * problem.heads * problem.q_len * _ROW_TERMS_BYTES
    if passes == 2:
        return row_terms
    counters = _STEP_PATCHES * _steps(problem) + 1
    return round_up(row_terms, 128) + _sum_bytes(problem) + counters * _COUNTER_BYTES


def _can_take_one_pass(p: AttentionProblem, units: Units) -> bool:
    return units == Units.WGMMA and not (p.padded or p.window or p.capped or p.is_packed)


def _sum_bytes(p: AttentionProblem) -> int:
    return 4 * _STEP_SUMS * _steps(p)


def _steps(p: AttentionProblem) -> int:
    return p.batch * p.heads * ceil_div(p.q_len, one_pass_tiles(p)["step_queries"])
