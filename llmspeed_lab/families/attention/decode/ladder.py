"""The stages for decoding."""

from llmspeed_lab.core.stage import ON_TENSOR_CORES
from llmspeed_lab.families.attention.decode.call import DecodeStage, PagedStage
from llmspeed_lab.families.attention.decode.tuning import TUNABLES, tune

DECODE = DecodeStage(
    "attention/decode", 42, "one query: split the keys", ON_TENSOR_CORES, TUNABLES, tune
)
PAGED = PagedStage("attention/paged", 43, "a cache in pages", ON_TENSOR_CORES, TUNABLES, tune)
