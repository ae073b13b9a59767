"""The picture for the lesson on fusion: the bytes of PyTorch's ops, beside those of one kernel."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from torch.utils._python_dispatch import TorchDispatchMode

from llmspeed_lab.emulator.tracing import log_requests
from llmspeed_lab.families.rows import rms_norm, swiglu
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

SHAPE = (2, 256)
ELEMENTS = SHAPE[0] * SHAPE[1]
FILLS = {False: style.PALE_BLUE, True: style.PALE_RED}

Tensors = Mapping[str, torch.Tensor]


class Move(NamedTuple):
    """A tensor of the full shape, read or written."""

    name: str
    size: int  # in bytes, for each element
    is_write: bool
    is_intermediate: bool


class Kernel(NamedTuple):
    name: str
    moves: list[Move]

    @property
    def bytes_moved(self) -> int:
        return sum(move.size for move in self.moves)


class Op(NamedTuple):
    inputs: tuple[str, str]
    unfused: Callable[..., Tensors]
    fused: Callable[..., Tensors]


def _llamas_norm(x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor) -> Tensors:
    total = x + residual
    wide = total.float()
    normed = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
    return {"out": weight * normed.to(x.dtype), "sum": total}


def _fused_norm(x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor) -> Tensors:
    out, total = rms_norm(x, weight, residual=residual)
    return {"out": out, "sum": total}


OPS = {
    "SwiGLU": Op(
        ("gate", "up"),
        lambda gate, up, _: {"out": F.silu(gate) * up},
        lambda gate, up, _: {"out": swiglu(gate, up)},
    ),
    "Residual + RMSNorm": Op(("x", "residual"), _llamas_norm, _fused_norm),
}


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[tuple[str, list[torch.Tensor], torch.Tensor]] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **kwargs or {})
        name = op.overloadpacket.__name__.replace("_to_copy", "convert")
        self.calls.append((name, [each for each in args if torch.is_tensor(each)], result))
        return result


def fusion_bytes() -> Panel:
    return Panel("The bytes that fusion saves", _draw, {"op": Control("op", list(OPS))}, height=4.3)


@functools.cache
def kernels_of(name: str) -> tuple[list[Kernel], Kernel]:
    """PyTorch's, as it dispatches them, and ours, as the emulator traces it."""
    op = OPS[name]
    inputs = {each: torch.ones(SHAPE, dtype=torch.bfloat16) for each in op.inputs}
    arguments = (*inputs.values(), torch.ones(SHAPE[1], dtype=torch.bfloat16))
    return _unfused(op, inputs, arguments), _fused(op, inputs, arguments)


def _unfused(op: Op, inputs: Tensors, arguments: tuple[torch.Tensor, ...]) -> list[Kernel]:
    with _Recorder() as recorder:
        results = op.unfused(*arguments)
    names = {tensor: name for name, tensor in {**inputs, **results}.items()}

    def move(tensor: torch.Tensor, is_write: bool) -> Move:
        is_needed = tensor in set((results if is_write else inputs).values())
        name = names.get(tensor, "fp32" if tensor.dtype == torch.float32 else "bf16")
        return Move(name, tensor.element_size(), is_write, not is_needed)

    return [
        Kernel(name, [move(t, t is result) for t in (*read, result) if t.shape == SHAPE])
        for name, read, result in recorder.calls
    ]


def _fused(op: Op, inputs: Tensors, arguments: tuple[torch.Tensor, ...]) -> Kernel:
    results: dict[str, torch.Tensor] = {}
    requests = log_requests(lambda: results.update(op.fused(*arguments)))

    def size_of(tensor: torch.Tensor) -> int:
        lanes = ((r.width, each) for r in requests for each in r.elements_of(tensor))
        return sum(width for width, element in lanes if element is not None) // ELEMENTS

    tensors = {**inputs, **results}.items()
    return Kernel("fused", [Move(name, size_of(t), name in results, False) for name, t in tensors])


def _draw(figure: Figure, op: str) -> None:
    before, after = kernels_of(op)
    axes = figure.subplots()
    rows = [*range(len(before)), len(before) + 0.6]
    for row, kernel in zip(rows, [*before, after], strict=True):
        _draw_kernel(axes, row, kernel)
    axes.axhline(len(before) - 0.2, color=style.MUTED, lw=0.8, ls=":")
    axes.axvline(0, color=style.INK, lw=1.5)
    names = [f"{number}. {kernel.name}" for number, kernel in enumerate(before, start=1)]
    axes.set_yticks(rows, [*names, "one fused kernel"])
    axes.set_xticks(range(-4, 5), [str(abs(size)) for size in range(-4, 5)])
    axes.set(xlim=(-4.2, 4.2), ylim=(rows[-1] + 0.6, -0.6))
    axes.set_xlabel("← read          bytes for each element          written →")
    axes.tick_params(axis="y", length=0)
    meanings = {False: "input or result", True: "intermediate"}
    keys = [Patch(fc=FILLS[key], ec=style.MUTED, label=text) for key, text in meanings.items()]
    figure.legend(handles=keys, loc="outside right center")

    unfused = sum(kernel.bytes_moved for kernel in before)
    style.headline(
        figure,
        f"{op}: {len(before)} kernels move {unfused} bytes for each element, and one moves "
        f"{after.bytes_moved}, {rounded(unfused / after.bytes_moved, 2)}× fewer",
    )
    style.footnote(
        figure,
        "Inputs in bf16. Above the dotted line are the ops that PyTorch dispatches, and below it a "
        "trace of our kernel. Tensors of one number for each row or column are left out.",
    )


def _draw_kernel(axes: Axes, row: float, kernel: Kernel) -> None:
    ends = {False: 0, True: 0}
    for name, size, is_write, is_intermediate in kernel.moves:
        width = size if is_write else -size
        bar = axes.barh(row, width, 0.72, ends[is_write], fc=FILLS[is_intermediate], ec=style.MUTED)
        axes.bar_label(bar, [name], label_type="center", fontsize=9)
        ends[is_write] += width
    if not kernel.moves:
        axes.text(0.1, row, "one number for each row", va="center", size=8.5, color=style.MUTED)


PICTURES = {"fusion_bytes": fusion_bytes}
