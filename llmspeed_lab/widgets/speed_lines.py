"""Speed against size: a line for each contender, and a broken one for each of their peers."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes

from llmspeed_lab.bench.speeds import Field
from llmspeed_lab.core.family import Family
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.widgets import style


def draw_speed_lines(
    axes: Axes,
    family: Family,
    field: Sequence[Contender],
    by_size: Mapping[int, Field],
    chosen: int,
) -> None:
    """A band marks the `chosen` size."""
    peers: dict[str, dict[int, float]] = {}
    for contender in field:
        series = {size: found[contender] for size, found in by_size.items() if contender in found}
        if series:
            rates = [each.rate(family.unit) for each in series.values()]
            color = style.color_for(contender)
            axes.plot(list(series), rates, "o-", color=color, lw=2, label=contender.label)
        for size, ours in series.items():
            for peer in ours.peer_ms:
                peers.setdefault(peer, {})[size] = ours.rate(family.unit) / ours.speedup_over(peer)
    for peer, line in peers.items():
        color, dashes = style.peer_line(family, peer)
        axes.plot(*zip(*sorted(line.items()), strict=True), dashes, color=color, label=peer)
    axes.axvline(chosen, color=style.FAINT, lw=10, zorder=0)
