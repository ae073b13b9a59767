"""The roofline: the most that a GPU can compute at each ratio of arithmetic to traffic."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes

from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style

INTENSITIES = (0.03, 5000.0)


def draw_roofs(axes: Axes, ceilings: Mapping[str, float], *, eight_bits: bool = False) -> None:
    """`ceilings` is the outcome of the experiment of that name."""
    bandwidth = ceilings["memory TB/s"]
    lowest, highest = INTENSITIES
    roofs = {unit: ceilings[f"{unit} TFLOP/s"] for unit in ("CUDA cores", "tensor cores")}
    if eight_bits:  # by NVIDIA's specifications
        roofs["twice the 16-bit rate"] = 2 * roofs.pop("tensor cores")
    for unit, peak in roofs.items():
        corners = [lowest, peak / bandwidth, highest]
        axes.plot(corners, [lowest * bandwidth, peak, peak], color=style.MUTED, lw=1.5)
        _label(axes, f"{unit}, {rounded(peak)}", (highest, peak), (0, 6), "right")
    slope = f"memory,\n{rounded(bandwidth)} TB/s"
    _label(axes, slope, (lowest * 5, lowest * 5 * bandwidth), (6, -24), "left")
    style.log_axis(axes, "TFLOP/s")
    style.log_axis(axes, "arithmetic intensity, FLOPs per byte", which="x")
    axes.set(xlim=INTENSITIES, ylim=(lowest * bandwidth, 3 * max(roofs.values())))


def _label(
    axes: Axes, text: str, at: tuple[float, float], offset: tuple[int, int], side: str
) -> None:
    look: dict[str, Any] = {"size": 8.5, "color": style.MUTED, "bbox": style.BACKING}
    axes.annotate(text, at, offset, textcoords="offset points", ha=side, va="bottom", **look)
