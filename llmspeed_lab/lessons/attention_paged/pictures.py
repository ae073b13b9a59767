"""Pictures for attention/paged: the requests that fit, and the pages that a step reads."""

import functools

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from llmspeed_lab.emulator.requests import rows_touched
from llmspeed_lab.emulator.tracing import log_requests
from llmspeed_lab.families.attention import PAGED
from llmspeed_lab.lessons.attention_paged.requests import (
    CACHE_GIB,
    LENGTHS,
    TOKEN_KIB,
    filled_share,
    requests_that_fit,
)
from llmspeed_lab.lessons.drawing.decode_gains import gain_pictures
from llmspeed_lab.lessons.drawing.shapes import arrow, box, canvas, label
from llmspeed_lab.multiples import round_up
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

PAGE_SIZE, PAGES, HEAD_DIM = 16, 12, 128
NO_PAGE = -1
TABLE = ((7, 2, 10, 4, 0), (7, 2, 5, NO_PAGE, NO_PAGE), (9, NO_PAGE, NO_PAGE, NO_PAGE, NO_PAGE))
SEQUENCE_LENGTHS = (71, 44, 6)
NO_WINDOW = "none"


def requests_in_memory() -> Panel:
    controls = {
        "service": Control("service", tuple(LENGTHS)),
        "limit": Control("limit", (8192, 32768, 131072), slider=True),
        "page_size": Control("page size", (16, 64, 256, 1024, 4096), 256, slider=True),
    }
    return Panel("The requests that fit in a cache", _draw_requests, controls, height=4.4)


def _draw_requests(figure: Figure, service: str, limit: int, page_size: int) -> None:
    ways = {f"Reserving {limit:,} tokens": limit, f"In pages of {page_size:,}": page_size}
    color, lengths = style.color_of(PAGED.name), LENGTHS[service]
    plots = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, (way, size) in zip(plots, ways.items(), strict=True):
        taken = [round_up(length, size) for length in lengths]
        axes.barh(range(len(lengths)), taken, color=style.PALE_RED)
        axes.barh(range(len(lengths)), lengths, color=color)
        fit, filled = requests_that_fit(service, size), filled_share(service, size)
        axes.set(title=f"{way}\n{filled:.0%} filled, and {fit:,} requests fit", xlabel="tokens")
    plots[0].set(yticks=[], ylabel="20 requests, by length", ylim=(len(lengths), -1))
    keys = [Patch(color=color, label="filled"), Patch(color=style.PALE_RED, label="wasted")]
    plots[1].legend(handles=keys, loc="upper right")
    before, after = (requests_that_fit(service, size) for size in ways.values())
    style.headline(figure, f"In pages, {after / before:.1f} times as many requests fit")
    style.footnote(
        figure,
        f"In {CACHE_GIB} GiB, at {TOKEN_KIB} KiB a token, with every request at its final length. "
        f"The lengths are 20 evenly spaced quantiles of a {service} service's requests, in the "
        "Azure LLM inference trace of 2023.",
    )


@functools.cache
def loads_of(sequence: int, window: int | None) -> tuple[list[int], list[int]]:
    """The entries of its row of the table, and the slots of the pool, that the kernel loads."""
    q = torch.zeros(1, 1, 1, HEAD_DIM, dtype=torch.float16)
    k, v = (q.new_zeros(PAGES, 1, PAGE_SIZE, HEAD_DIM) for _ in range(2))
    row, length = torch.tensor([TABLE[sequence]]).int(), torch.tensor([SEQUENCE_LENGTHS[sequence]])
    window = window or max(SEQUENCE_LENGTHS)  # which saves a build
    requests = log_requests(PAGED, q, k, v, length, block_table=row, window=window)
    loads = [request for request in requests if request.access == "global load"]
    return rows_touched(loads, row.view(-1, 1)), rows_touched(loads, k)


def pages_read() -> Panel:
    controls = {
        "sequence": Control("sequence", range(len(TABLE)), slider=True),
        "window": Control("window", (NO_WINDOW, 40, 16, 1), slider=True),
    }
    return Panel("The pages that a decode step reads", _draw_pages, controls, height=4.1)


_TABLE_LEFT, _ENTRY_WIDTH, _POOL_TOP, _PAGE_WIDTH, _PAGE_PITCH = 8.5, 1.6, 7, 1.8, 2


def _draw_pages(figure: Figure, sequence: int, window: int | str) -> None:
    axes = canvas(figure, PAGES * _PAGE_PITCH + 0.6, 9.6)
    entries, slots = loads_of(sequence, window if isinstance(window, int) else None)
    _draw_table(axes, sequence, entries)
    _draw_pool(axes, sequence, slots)
    for entry in entries:
        start = (_TABLE_LEFT + (entry + 0.5) * _ENTRY_WIDTH, len(TABLE) + 1.1)
        end = (_page_left(TABLE[sequence][entry]) + _PAGE_WIDTH / 2, _POOL_TOP - 0.1)
        arrow(axes, start, end, style.COLORS[sequence])
    style.headline(
        figure,
        f"Sequence {sequence} reads {len(entries)} of its table's entries, and {len(slots)} of the "
        f"pool's {PAGES * PAGE_SIZE} slots",
    )
    style.footnote(
        figure,
        f"Colour marks what the kernel loaded, and grey the other slots that hold a token. A page "
        f"has {PAGE_SIZE} slots. Sequences 0 and 1 share their first {2 * PAGE_SIZE} tokens.",
    )


def _draw_table(axes: Axes, sequence: int, loaded: list[int]) -> None:
    """The chosen sequence's row comes last, so that no arrow crosses another row."""
    label(axes, (_TABLE_LEFT, 0.5), "The block table", ha="left", weight="bold")
    for top, row in enumerate(sorted(range(len(TABLE)), key=lambda row: row == sequence), 1):
        name = f"sequence {row}, of {SEQUENCE_LENGTHS[row]} tokens"
        label(axes, (_TABLE_LEFT - 0.3, top + 0.5), name, ha="right")
        for entry, page in enumerate(TABLE[row]):
            left = _TABLE_LEFT + entry * _ENTRY_WIDTH
            fill = style.TINTS[row] if row == sequence and entry in loaded else "none"
            box(axes, (left, top), (_ENTRY_WIDTH, 1), fill, style.MUTED)
            color = style.PEER_COLOR if page == NO_PAGE else style.INK
            label(axes, (left + _ENTRY_WIDTH / 2, top + 0.5), str(page), color=color)


def _draw_pool(axes: Axes, sequence: int, loaded: list[int]) -> None:
    label(axes, (_page_left(0), _POOL_TOP + 2.3), "The pool of pages", ha="left", weight="bold")
    filled = {
        row[token // PAGE_SIZE] * PAGE_SIZE + token % PAGE_SIZE
        for row, length in zip(TABLE, SEQUENCE_LENGTHS, strict=True)
        for token in range(length)
    }
    width = _PAGE_WIDTH / PAGE_SIZE
    for slot in filled:
        left = _page_left(slot // PAGE_SIZE) + slot % PAGE_SIZE * width
        color = style.COLORS[sequence] if slot in loaded else style.PEER_COLOR
        box(axes, (left, _POOL_TOP), (width, 1.2), color, "white", lw=0.3)
    for page in range(PAGES):
        box(axes, (_page_left(page), _POOL_TOP), (_PAGE_WIDTH, 1.2), edge=style.MUTED)
        label(axes, (_page_left(page) + _PAGE_WIDTH / 2, _POOL_TOP + 1.6), str(page))


def _page_left(page: int) -> float:
    return 0.4 + page * _PAGE_PITCH


PICTURES = {
    "requests_in_memory": requests_in_memory,
    "pages_read": pages_read,
    **gain_pictures(PAGED, {"table": "The kernel reads the table itself"}),
}
