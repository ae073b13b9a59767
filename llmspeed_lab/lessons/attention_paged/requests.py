"""How long real requests are, and how many of them a cache holds."""

import statistics

from llmspeed_lab.multiples import round_up

# Prompt plus answer, in tokens, of the 19,366 conversations and 8,819 code completions in the Azure
# LLM inference trace of 2023 (Patel and others, "Splitwise", ISCA 2024; CC BY). These are the
# quantiles at 2.5%, 7.5% and so on, whose means are within 2 tokens of the whole traces'.
LENGTHS = {
    "chat": (
        *(240, 335, 408, 454, 484, 499, 515, 549, 1070, 1386),
        *(1429, 1457, 1481, 1507, 1538, 1587, 1718, 2398, 4114, 4172),
    ),
    "code": (
        *(61, 123, 208, 337, 519, 705, 892, 1040, 1180, 1387),
        *(1609, 1822, 2085, 2327, 2612, 2964, 3562, 4460, 6136, 7447),
    ),
}
CACHE_GIB, TOKEN_KIB = 56, 128  # Llama 3.1 8B in 16 bits, on a card of 80 GB
CACHE_TOKENS = CACHE_GIB * 2**20 // TOKEN_KIB


def requests_that_fit(service: str, page_size: int) -> int:
    """With every request at its final length. To reserve is to take one page of the limit."""
    taken = statistics.mean(round_up(length, page_size) for length in LENGTHS[service])
    return int(CACHE_TOKENS / taken)


def filled_share(service: str, page_size: int) -> float:
    lengths = LENGTHS[service]
    return sum(lengths) / sum(round_up(length, page_size) for length in lengths)
