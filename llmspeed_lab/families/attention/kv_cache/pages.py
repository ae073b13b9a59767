"""A cache in pages: the checks on a pool and its block table, and how a kernel takes the table."""

import torch

from llmspeed_lab.core.layout import MAX_SIZE, Layout, check_one_device, check_rank
from llmspeed_lab.errors import InputError
from llmspeed_lab.jit.structs import INT, INT64, POINTER, Struct
from llmspeed_lab.multiples import ceil_div

SMALLEST_PAGE = 16
ID_TYPES = {torch.int32: "int32_t", torch.int64: "int64_t"}

# cuda/attention/block_table.cuh
BLOCK_TABLE = Struct(
    "BlockTable",
    ids=Struct("Matrix", data=POINTER, row_stride=INT64, col_stride=INT64),
    pages=INT,
    page_bits=INT,
)
NO_TABLE = (0,) * 5


def as_sequences(name: str, pool: Layout, table: Layout, batch: int) -> Layout:
    """The shape of the contiguous cache that the table makes of the pool."""
    check_rank(name, pool, ("pages", "heads", "page_size", "head_dim"))
    pages, heads, page_size, head_dim = pool.shape
    if page_size < SMALLEST_PAGE or page_size.bit_count() != 1:
        raise InputError(
            f"{name} has shape {list(pool.shape)}, but with a block_table it must be [pages, "
            f"heads, page_size, head_dim], where page_size is a power of two from {SMALLEST_PAGE}"
        )
    if table.dtype not in ID_TYPES or len(table.shape) != 2 or table.shape[0] != batch:
        raise InputError(
            f"block_table is {table.dtype} with shape {list(table.shape)}, but must be torch.int32 "
            f"or torch.int64 with shape [{batch}, pages per sequence]"
        )
    check_one_device(**{name: pool}, block_table=table)
    capacity = table.shape[1] * page_size
    if capacity > MAX_SIZE:
        raise InputError(
            f"block_table has room for {capacity:,} tokens, but sizes stop at {MAX_SIZE:,}"
        )
    if table.shape.numel() and not pages:
        raise InputError(f"{name} has no pages for block_table to name")
    return pool._replace(shape=torch.Size((batch, heads, capacity, head_dim)))


def check_ids(
    table: torch.Tensor, pool: torch.Size, first: torch.Tensor, end: torch.Tensor
) -> None:
    """Of the pages that hold each sequence's tokens from `first` to `end`. Only for the CPU."""
    pages, _, page_size, _ = pool
    for sequence, (low, high) in enumerate(zip(first.tolist(), end.tolist(), strict=True)):
        entries = range(low // page_size, ceil_div(high, page_size) if low < high else 0)
        for entry, page in zip(entries, table[sequence, entries.start :].tolist(), strict=False):
            if not 0 <= page < pages:
                raise InputError(
                    f"block_table[{sequence}, {entry}] is {page}, but that page is in use, and "
                    f"the cache has only pages 0 to {pages - 1}"
                )


def table_fields(table: torch.Tensor, pool: torch.Size) -> tuple[int, ...]:
    return table.data_ptr(), *table.stride(), pool[0], pool[2].bit_length() - 1
