"""Pictures for 11_gemm_coalesced: how the addresses of a warp become sectors."""

from dataclasses import dataclass

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.emulator.tracing import log_requests
from llmspeed_lab.lessons.drawing.gemm_traces import LANES, Cell, run_block
from llmspeed_lab.lessons.drawing.probing import probes_beside
from llmspeed_lab.lessons.drawing.shapes import Point, box, canvas, grid, label
from llmspeed_lab.measure.traffic import SECTOR_BYTES
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

FLOAT_BYTES = 4
PER_SECTOR = SECTOR_BYTES // FLOAT_BYTES

SECTORS_ACROSS, SECTORS_DOWN = 4, 8  # the stretch of memory that is drawn
SECTOR_GAP, ROW_PITCH, MARGIN = 0.4, 1.35, 3

K = 16
GAP = 3
HALF_WIDTH = K + GAP + LANES + 9  # the room for one kernel
STAGES = ("gemm/naive", "gemm/coalesced")
PRODUCTS = ("a @ b", "a @ w.t()")


@dataclass(frozen=True)
class Access:
    """The elements of one matrix that a warp touches in one instruction."""

    cells: set[Cell]
    column_major: bool = False

    @property
    def sectors(self) -> set[Cell]:
        """The first element of each."""
        if self.column_major:
            return {(row - row % PER_SECTOR, col) for row, col in self.cells}
        return {(row, col - col % PER_SECTOR) for row, col in self.cells}


def sectors() -> Panel:
    controls = {
        "stride": Control("stride", (0, 1, 2, 4, 8), 1, slider=True),
        "offset": Control("offset", (0, 1, 4), slider=True),
    }
    return Panel("A warp's load, in sectors", _draw_sectors, controls, height=3.7)


def warp_footprint() -> Panel:
    controls = {
        "warp": Control("warp", (0, 1, 10, 31), 10, slider=True),
        "step": Control("step i", (0, 1, 2, 7, 8, 9), 2, slider=True),
        "product": Control("matmul", PRODUCTS),
    }
    return Panel("What one warp touches", _draw_footprints, controls, height=5.0)


def strided_load(stride: int, offset: int) -> dict[int, list[int]]:
    """The lanes that read each element, when a warp really makes that load."""
    x = torch.zeros(offset + stride * LANES + 1)
    requests = log_requests(
        probes_beside(__file__).read_global, x, torch.empty(LANES), stride, offset
    )
    (load,) = (request for request in requests if request.access == "global load")
    readers: dict[int, list[int]] = {}
    for lane, element in enumerate(load.elements_of(x)):
        if element is not None:
            readers.setdefault(element, []).append(lane)
    return readers


def sectors_fetched(stride: int, offset: int) -> set[int]:
    return {element // PER_SECTOR for element in strided_load(stride, offset)}


def footprint(stage: str, product: str, warp: int, step: int) -> tuple[Access, Access, Access]:
    """A warp's loads of a and of b in one step, and its store."""
    linear = product != PRODUCTS[0]
    run = run_block(stage, (LANES, LANES, K), linear=linear)
    return (
        Access(set(run.touching(run.a, warp)[step])),
        Access(set(run.touching(run.b, warp)[step]), column_major=linear),
        Access(set(run.touching(run.out, warp)[0])),
    )


def _draw_sectors(figure: Figure, stride: int, offset: int) -> str:
    readers, fetched = strided_load(stride, offset), sectors_fetched(stride, offset)

    width = MARGIN + SECTORS_ACROSS * (PER_SECTOR + SECTOR_GAP)
    axes = canvas(figure, width, SECTORS_DOWN * ROW_PITCH)
    for sector in range(SECTORS_ACROSS * SECTORS_DOWN):
        corner = _place_of(sector * PER_SECTOR)
        box(axes, corner, (PER_SECTOR, 1), style.PALE_ORANGE if sector in fetched else "white")
        grid(axes, corner, 1, PER_SECTOR)
        if sector % SECTORS_ACROSS == 0:
            name = f"x[{sector * PER_SECTOR}]"
            label(axes, (MARGIN - 0.4, corner[1] + 0.5), name, ha="right", color=style.MUTED)
    for element, lanes in readers.items():
        x, y = _place_of(element)
        box(axes, (x, y), (1, 1), style.BLUE)
        text = str(lanes[0]) if len(lanes) == 1 else "all"
        label(axes, (x + 0.5, y + 0.55), text, color="white", size=8, weight="bold")

    wanted, moved = len(readers) * FLOAT_BYTES, len(fetched) * SECTOR_BYTES
    verdict = f"{_sectors(len(fetched))}, {moved:,} bytes moved for {wanted} wanted"
    style.headline(figure, f"Each lane reads x[{offset} + {stride} * lane]: {verdict}")
    style.footnote(
        figure,
        "Memory runs like text, left to right and then down. A cell is one float, and a group of "
        "eight is a sector.\nBlue: wanted, by the lane of that number. Pale orange: moved with it.",
    )
    return verdict


def _place_of(element: int) -> Point:
    row, col = divmod(element, SECTORS_ACROSS * PER_SECTOR)
    return MARGIN + col + col // PER_SECTOR * SECTOR_GAP, row * ROW_PITCH


def _sectors(count: int) -> str:
    return f"{count} sector" + ("" if count == 1 else "s")


def _draw_footprints(figure: Figure, warp: int, step: int, product: str) -> str:
    axes = canvas(figure, 2 * HALF_WIDTH - 8, K + GAP + LANES + 9)
    totals = []
    for half, name in enumerate(STAGES):
        a, b, out = footprint(name, product, warp, step)
        label(axes, (half * HALF_WIDTH, 1.5), name, ha="left", weight="bold", size=11)
        _draw_product(axes, (half * HALF_WIDTH, 5), a, b, out)
        totals.append(len(a.sectors) + len(b.sectors))

    verdict = f"{totals[0]} sectors per step against {totals[1]}"
    style.headline(figure, f"The loads of warp {warp} at step {step} of {product}: {verdict}")
    style.footnote(
        figure,
        "Traced in FP32. Blue: the elements that the warp reads in this step. Green: the 32 "
        "outputs that it writes once, at the end.\nPale orange: the rest of their sectors.",
    )
    return verdict


def _draw_product(axes: Axes, corner: Point, a: Access, b: Access, out: Access) -> None:
    left, top = corner
    right, lower = left + K + GAP, top + K + GAP
    _draw_access(axes, (left, lower), (LANES, K), a, style.BLUE)
    _draw_access(axes, (right, top), (K, LANES), b, style.BLUE)
    _draw_access(axes, (right, lower), (LANES, LANES), out, style.GREEN)
    below = lower + LANES + 2.5
    label(axes, (left + K / 2, below), f"a: {_sectors(len(a.sectors))}")
    label(axes, (right - 1, top + K / 2), f"b: {_sectors(len(b.sectors))}", ha="right")
    label(axes, (right + LANES / 2, below), f"out: {_sectors(len(out.sectors))}")


def _draw_access(
    axes: Axes, corner: Point, shape: tuple[int, int], access: Access, color: str
) -> None:
    (x, y), (rows, cols) = corner, shape
    width, height = (1, PER_SECTOR) if access.column_major else (PER_SECTOR, 1)
    for row, col in access.sectors:
        box(axes, (x + col, y + row), (width, height), style.PALE_ORANGE)
    for row, col in access.cells:
        box(axes, (x + col, y + row), (1, 1), color, "white", lw=0.4)
    grid(axes, corner, rows // height, cols // width, (width, height))


PICTURES = {"sectors": sectors, "warp_footprint": warp_footprint}
