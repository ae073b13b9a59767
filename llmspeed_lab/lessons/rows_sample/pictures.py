"""The picture for rows/sample: its races, on ten tokens, with the noise that the kernel makes."""

from typing import NamedTuple

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.families.rows import Sampling, gumbel_noise, kept_probabilities
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

WORDS = ("bed", "floor", "grass", "mat", "moon", "piano", "roof", "sofa", "stairs", "table")
PROBABILITIES = torch.tensor([0.12, 0.20, 0.04, 0.30, 0.01, 0.02, 0.07, 0.15, 0.03, 0.06])
LOGITS = PROBABILITIES.log()
SEEDS = range(6)
TOP_PS = (0.4, 0.7, 1.0)


class Race(NamedTuple):
    entrants: torch.Tensor  # a mask
    winner: int
    likelier: float  # the weight of the tokens that are likelier than the winner


def gumbel_race() -> Panel:
    controls = {
        "seed": Control("seed", SEEDS, slider=True),
        "top_p": Control("top_p", TOP_PS, 1.0, slider=True),
    }
    return Panel("Sampling by the Gumbel-max trick", _draw, controls, height=4.3)


def scores_for(seed: int) -> torch.Tensor:
    return LOGITS + gumbel_noise(seed, 1, len(WORDS))[0]


def races_for(seed: int, top_p: float) -> list[Race]:
    races: list[Race] = []
    entrants = torch.ones(len(WORDS), dtype=torch.bool)
    while not races or races[-1].likelier >= top_p:
        winner = int(scores_for(seed).where(entrants, -torch.inf).argmax())
        likelier = LOGITS.gt(LOGITS[winner])
        races.append(Race(entrants, winner, float(PROBABILITIES[likelier].sum())))
        entrants = likelier
    return races


def _draw(figure: Figure, seed: int, top_p: float) -> None:
    races = races_for(seed, top_p)
    first, *others = figure.subplots(1, 1 + len(races), sharey=True)
    kept = kept_probabilities(LOGITS, Sampling(top_p=top_p)) > 0
    shares = dict(zip(WORDS, PROBABILITIES.tolist(), strict=True))
    colors = [style.BLUE if each else style.FAINT for each in kept]
    style.labelled_bars(first, shares, [f"{share:.2f}" for share in shares.values()], colors)
    first.set(title=f"Blue: kept by top_p={top_p}", xlabel="probability")
    for number, (axes, race) in enumerate(zip(others, races, strict=True), start=1):
        _draw_race(axes, race, scores_for(seed), is_last=race is races[-1])
        title = f"Round {number}: {WORDS[race.winner]} wins"
        if top_p < 1:
            outcome = f"< {top_p}: kept" if race is races[-1] else f"≥ {top_p}: rejected"
            title += f"\nlikelier tokens total\n{race.likelier:.2f} {outcome}"
        axes.set_title(title)
    style.headline(figure, f"“The cat sat on the …”: seed {seed} draws {WORDS[races[-1].winner]}")
    style.footnote(
        figure,
        "A ring is a token's log-probability, and its dot adds the Gumbel noise. "
        "The largest wins. The noise is the kernel's own for this seed.",
    )


def _draw_race(axes: Axes, race: Race, scores: torch.Tensor, *, is_last: bool) -> None:
    for token, (start, end) in enumerate(zip(LOGITS.tolist(), scores.tolist(), strict=True)):
        color = style.MUTED if race.entrants[token] else style.FAINT
        if token == race.winner:
            color = style.GREEN if is_last else style.RED
        axes.plot([start, end], [token, token], color=color, lw=2)
        axes.plot(start, token, "o", color=color, mfc="white")
        axes.plot(end, token, "o", color=color, ms=9 if token == race.winner else 5)
    axes.set_xlabel("log-probability + noise")
    axes.tick_params(axis="y", length=0)


PICTURES = {"gumbel_race": gumbel_race}
