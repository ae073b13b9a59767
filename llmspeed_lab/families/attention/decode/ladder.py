"""The stage for decoding, and the rule by which it splits the keys."""

from llmspeed_lab.core.stage import ON_TENSOR_CORES, Tuning
from llmspeed_lab.families.attention.decode.call import DecodeProblem, DecodeStage
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div

_MOST_SPLITS = 256
_MOST_KEYS_PER_BLOCK = 4096  # or one long sequence among short ones would keep the GPU waiting


def _tune_decode(problem: DecodeProblem, target: Target) -> Tuning:
    """Splits the keys until every multiprocessor has eight warps, if each then gets a step."""
    # The widest rows take all of a thread's registers, and their results a T4's shared memory.
    warps, step, resident = (4, 16, 2) if problem.head_dim == 256 else (8, 32, 1)
    keys = problem.sizes.kv_len
    filling = resident * target.multiprocessors // max(problem.blocks_per_split, 1)
    splits = max(min(filling, keys // (warps * step)), ceil_div(keys, _MOST_KEYS_PER_BLOCK), 1)
    return dict(warps=warps, step=step, resident=resident, splits=min(splits, _MOST_SPLITS))


DECODE = DecodeStage(
    "attention/decode",
    42,
    "one query: split the keys",
    ON_TENSOR_CORES,
    tunables={
        "warps": (2, 4, 8),
        "step": (16, 32, 64),
        "resident": (1, 2, 3, 4, 6),
        "splits": range(1, _MOST_SPLITS + 1),
    },
    tuning_rule=_tune_decode,
)
