"""Shared memory's banks, and how a tile of 16-bit values lies in them."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes

from llmspeed_lab.lessons.drawing.gemm_traces import Cell, Run, addresses_of
from llmspeed_lab.lessons.drawing.shapes import Point, box, grid, label
from llmspeed_lab.widgets import style

BANKS = 32
WORD_BYTES = 4
CHUNK_BYTES = 16
BANKS_PER_CHUNK = CHUNK_BYTES // WORD_BYTES
CHUNK_ELEMENTS = 8
CHUNKS_PER_LINE = BANKS // BANKS_PER_CHUNK  # a line passes once over all the banks
ROWS_READ = 8  # a tensor core's operands are read eight rows at a time
CHUNKS_PER_ROW = 8  # the tile is 64 elements wide

_CELL = (2.0, 1.0)


def bank_queues(addresses: Sequence[int]) -> dict[int, list[list[int]]]:
    """For each bank that is asked, its words in turn, each as the lanes that it serves."""
    readers: dict[int, list[int]] = {}
    for lane, address in enumerate(addresses):
        readers.setdefault(address // WORD_BYTES, []).append(lane)
    queues: dict[int, list[list[int]]] = {}
    for word, lanes in readers.items():
        queues.setdefault(word % BANKS, []).append(lanes)
    return queues


@dataclass(frozen=True)
class Square:
    """The read of one 8×8 square from a tile."""

    addresses: list[int]
    tile: dict[int, Cell]  # the first element of the chunk at each address

    @property
    def rows(self) -> list[int]:
        return [self.tile[address][0] for address in self.addresses]

    @property
    def wavefronts(self) -> int:
        return max(map(len, bank_queues(self.addresses).values()))


def square_of_a(run: Run, warp: int, chunk: int) -> Square:
    """The first square that a warp reads in that chunk of a's rows."""
    tile = run.tile_of(run.a)
    reads = map(addresses_of, run.made_by(warp, "shared load"))
    squares = (read[i : i + ROWS_READ] for read in reads for i in range(0, len(read), ROWS_READ))
    column = chunk * CHUNK_ELEMENTS
    return Square(next(s for s in squares if s[0] in tile and tile[s[0]][1] == column), tile)


def describe(square: Square, warp: int, chunk: int) -> str:
    first, *_, last = square.rows
    return f"Warp {warp} reads a square of a: chunk {chunk} of rows {first} to {last}"


def draw_tile_in_banks(axes: Axes, corner: Point, name: str, square: Square) -> None:
    """The rows that a square is taken from, with the square marked, and the banks' load below."""
    (left, top), (width, height) = corner, _CELL
    rows = square.rows
    owners = {at // CHUNK_BYTES: cell for at, cell in square.tile.items() if cell[0] in rows}
    first_line = min(owners) // CHUNKS_PER_LINE
    lines = max(owners) // CHUNKS_PER_LINE + 1 - first_line
    box(axes, corner, (CHUNKS_PER_LINE * width, lines * height), style.FAINT)
    for position, (row, col) in owners.items():
        line, group = divmod(position, CHUNKS_PER_LINE)
        x, y = left + group * width, top + (line - first_line) * height
        is_read = position * CHUNK_BYTES in square.addresses
        box(axes, (x, y), _CELL, style.BLUE if is_read else "white" if row % 2 else style.PALE_BLUE)
        text, ink = f"r{row} c{col // CHUNK_ELEMENTS}", "white" if is_read else style.MUTED
        label(axes, (x + width / 2, y + height / 2), text, size=7.5, color=ink)
    grid(axes, corner, lines, CHUNKS_PER_LINE, _CELL)

    queues, wavefronts = bank_queues(square.addresses), square.wavefronts
    for group in range(CHUNKS_PER_LINE):
        x, first = left + (group + 0.5) * width, group * BANKS_PER_CHUNK
        label(axes, (x, top - 0.5), f"{first}–{first + BANKS_PER_CHUNK - 1}", size=8)
        reads = len(queues.get(first, ()))
        ink = {0: style.MUTED, 1: style.GREEN}.get(reads, style.RED)
        label(axes, (x, top + lines * height + 0.7), str(reads), color=ink, weight="bold")
    cost = "1 wavefront" if wavefronts == 1 else f"{wavefronts} wavefronts"
    label(axes, (left, top - 1.7), f"{name}: {cost}", ha="left", size=10.5)
    label(axes, (left - 0.2, top - 0.5), "banks", ha="right", size=8, color=style.MUTED)
    below = (left - 0.2, top + lines * height + 0.7)
    label(axes, below, "reads", ha="right", size=8, color=style.MUTED)
