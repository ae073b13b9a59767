"""What the memory panel shows of the stages that fill or read a KV cache."""

from dataclasses import replace

from llmspeed_lab.core.views import TRACING, Measured, MemoryBars
from llmspeed_lab.dtypes import DTYPES
from llmspeed_lab.families.attention.decode.case import DecodeCase
from llmspeed_lab.families.attention.decode.paged_case import PagedCase
from llmspeed_lab.families.attention.kv_cache.case import CacheCase
from llmspeed_lab.multiples import ceil_div, round_up
from llmspeed_lab.units import format_bytes

_TRACED_LENGTH = 512


def cache_bars(case: CacheCase, measured: Measured) -> MemoryBars:
    small = replace(case, heads=1, length=_TRACED_LENGTH)
    return MemoryBars(
        headline=(
            f"{measured.label} keeps a row of {case.head_dim} values in "
            f"{case.cache_bytes // case.rows} bytes: {case.cache_bytes / case.input_bytes:.1%} of "
            f"{case.dtype}.\nA round trip requests "
            f"{measured.traffic(small) / small.least_bytes:.2f}× the least possible."
        ),
        footnote=(
            f"Sizes include the scales and shifts. {TRACING}, on {_TRACED_LENGTH} tokens of one "
            "head. A sector counts whole, however little of it a warp asks for."
        ),
        sizes_title=f"One layer's keys: {case.heads} heads, {case.length:,} tokens",
        sizes={
            case.dtype: case.input_bytes,
            "FP8": case.cache_bytes,
            "FP8, symmetric": replace(case, symmetric=True).cache_bytes,
        },
        traffic_title="Traffic of a round trip",
        traced={"FP8": small},
    )


def decode_bars(wide: DecodeCase, measured: Measured) -> MemoryBars:
    kinds = {f"{wide.dtype} cache": wide, "FP8 cache": replace(wide, fp8=True)}
    stage, gpu = measured.stage, measured.gpu
    splits = stage.tuning(wide.problem, gpu, measured.overrides)["splits"]
    workspace = stage.workspace_bytes(wide.problem, gpu, measured.overrides)
    caches = {name: case.input_bytes - case.output_bytes for name, case in kinds.items()}
    small = {
        name: replace(case, batch=1, heads=4, kv_heads=1, length=_TRACED_LENGTH)
        for name, case in kinds.items()
    }
    in_16_bits, in_fp8 = map(measured.traffic, small.values())
    return MemoryBars(
        headline=(
            f"{measured.label} needs {format_bytes(workspace)} of workspace, with splits={splits}."
            f"\nIn a small step, an FP8 cache cuts its traffic to {in_fp8 / in_16_bits:.0%}."
        ),
        footnote=(
            f"Left: {wide}, split for a GPU of {gpu.multiprocessors} multiprocessors. {TRACING}, "
            f"on {_TRACED_LENGTH} keys that four query heads share. It includes the workspace's."
        ),
        sizes_title=f"One layer: {wide.batch} × {wide.length:,} tokens",
        sizes=caches | {"workspace": workspace},
        traffic_title="Traffic of a step",
        traced=small,
    )


def paged_bars(case: PagedCase, measured: Measured) -> MemoryBars:
    """The sequences' lengths rise in even steps towards the case's, which is their limit."""
    lengths = [ceil_div(case.length * (n + 1), case.batch + 1) for n in range(case.batch)]
    token = 2 * case.kv_heads * case.head_dim * DTYPES[case.dtype].itemsize
    reserved = case.batch * case.length * token
    in_pages = sum(round_up(length, case.page_size) for length in lengths) * token
    small = replace(case, batch=1, heads=4, kv_heads=1, length=_TRACED_LENGTH)
    return MemoryBars(
        headline=(
            f"In pages of {case.page_size}, these sequences take {in_pages / reserved:.0%} of the "
            f"room that reserving would.\nA small step of {measured.label} requests "
            f"{measured.traffic(small) / small.least_bytes:.2f}× the least possible."
        ),
        footnote=(
            f"Left: {case.batch} sequences, with lengths spread evenly up to the limit, and "
            f"{case.kv_heads} KV heads in {case.dtype}. All layers share the table. {TRACING}, on "
            f"{_TRACED_LENGTH} keys that four query heads share."
        ),
        sizes_title=f"One layer, with a limit of {case.length:,} tokens",
        sizes={
            "reserved": reserved,
            "in pages": in_pages,
            "filled": sum(lengths) * token,
            "block table": case.table_bytes,
        },
        traffic_title="Traffic of a step",
        traced={f"{case.dtype} pages": small, "FP8 pages": replace(small, fp8=True)},
    )
