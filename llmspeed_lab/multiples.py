"""Counting in whole tiles, warps or blocks."""


def ceil_div(count: int, group: int) -> int:
    return -(-count // group)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple
