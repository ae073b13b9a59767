"""`Op`: a reader's own operation, as a family that the panels can take."""

import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple, Self

import torch
from torch.utils._pytree import TreeSpec, keystr, tree_flatten_with_path, tree_map_only

from llmspeed_lab.checks import amount, brief, whole
from llmspeed_lab.core.case import Case, Inputs
from llmspeed_lab.dtypes import ALL_DTYPE_NAMES, ALL_DTYPES
from llmspeed_lab.errors import InputError
from llmspeed_lab.measure.calls import Arguments, take_apart, tensors_in
from llmspeed_lab.measure.pytorch_traffic import (
    Ledger,
    counting_pytorch,
    distinct_bytes,
    storage_of,
)
from llmspeed_lab.measure.triton_launches import interpreting_triton

LARGEST_SIZE = 2**30


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """An operation of your own. Pass it to a panel as `family`, with any callable that computes it.

    `inputs(size, dtype, device)` makes the arguments: a tensor, a tuple, or a dict of keywords.
    What `size` means is up to it. `reference(*arguments)` computes the op in PyTorch, and has to
    take float64. Its results are what it returns, and any argument that it changes.

    With `flops(size)` a speed is in TFLOP/s, and else in TB/s. The panels choose their own sizes,
    unless `sizes` lists them: the three smallest are then checked and traced, and all are timed.
    """

    name: str
    reference: Callable[..., Any]
    inputs: Callable[[int, torch.dtype, torch.device], Any]
    flops: Callable[[int], float] | None = None
    _: KW_ONLY
    sizes: Sequence[int] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InputError(f"name is {brief(self.name)}, but must be a text, such as 'softmax'")
        forms = {
            "reference": "reference(*arguments)",
            "inputs": "inputs(size, dtype, device)",
            **({} if self.flops is None else {"flops": "flops(size)"}),
        }
        for name, form in forms.items():
            if not callable(value := getattr(self, name)):
                raise InputError(f"{name} is a {type(value).__name__}, but must be {form}")
        if not isinstance(self.sizes, Sequence):
            raise InputError(f"sizes is {brief(self.sizes)}, but must be a list of whole numbers")
        sizes = {whole("a size", size, 1, LARGEST_SIZE) for size in self.sizes}
        object.__setattr__(self, "sizes", tuple(sorted(sizes)))

    def __repr__(self) -> str:
        return f"<Op {self.name}>"


class Outline(NamedTuple):
    """What one call of the reference shows of a case."""

    structure: TreeSpec  # of the arguments, which a case hands round as a flat tuple
    arguments: str  # such as "fp16[100×64], 0.5"
    changed: dict[str, int]  # the places in that tuple of those that it writes, by their names
    returns: bool  # anything besides those
    results: tuple[str, ...]  # by their places in what `OpCase.bind` returns
    is_empty: bool
    is_random: bool
    input_bytes: int
    output_bytes: int  # of new tensors
    least_bytes: int


class Trials:
    """An op's outlines, kept for one panel only, since the reader may redefine what it calls."""

    def __init__(self, op: Op, device: torch.device) -> None:
        self.op, self.device = op, device
        self.outline = functools.cache(self._outline)

    def arguments(self, size: int, dtype: str, device: torch.device, seed: int = 0) -> Any:
        """The same for the same seed, and never the reader's own tensors."""
        given = f"size={size}, dtype={ALL_DTYPES[dtype]}, device={device}"
        with _own_generators(device, seed), _noting(f"inputs was called with {given}."):
            made = self.op.inputs(size, ALL_DTYPES[dtype], device)
        made = dict(made) if isinstance(made, Mapping) else made
        made = made if isinstance(made, tuple | list | dict) else (made,)
        if not (tensors := tensors_in(made)):
            raise InputError(f"inputs returned {brief(made)}, but must return at least one tensor")
        if device.type == "cpu" or all(x.is_cpu for x in tensors):  # it may have ignored `device`
            made = tree_map_only(torch.Tensor, lambda x: x.to(device), made)
        return Arguments((made,), {}).copied().args[0]

    def _outline(self, size: int, dtype: str) -> Outline:
        made = self.arguments(size, dtype, self.device)
        paths, structure = tree_flatten_with_path(made)
        leaves = [leaf for _, leaf in paths]
        described = ", ".join(map(_describe, leaves))
        versions = {place: x._version for place, x in enumerate(leaves) if torch.is_tensor(x)}
        with _own_generators(self.device, 0) as states, counting_pytorch() as ledger:
            before = states()
            with _noting(f"reference was called with {described}."), interpreting_triton():
                returned = _call(self.op.reference, made)
            is_random = states() != before

        changed = {
            f"inputs{keystr(paths[place][0])}": place
            for place, version in versions.items()
            if leaves[place]._version != version
        }
        written = {storage_of(leaves[place]) for place in changed.values()}
        new = [
            x for x in take_apart(returned, "reference").values() if storage_of(x) not in written
        ]
        if not (new or changed):
            raise InputError(
                f"reference returned {brief(returned)} and changed no argument, so it has no result"
            )
        results = take_apart(_results(returned if new else None, leaves, changed), "reference")
        output_bytes = sum(map(distinct_bytes, new))
        return Outline(
            structure,
            described,
            changed,
            returns=bool(new),
            results=tuple(results),
            is_empty=not any(x.numel() for x in results.values()),
            is_random=is_random,
            input_bytes=sum(map(_bytes_of, leaves)),
            output_bytes=output_bytes,
            least_bytes=_touched_bytes(leaves, ledger) + output_bytes,
        )


@dataclass(frozen=True)
class OpCase(Case):
    """Its inputs may hold numbers too, and it may have several results: `compare` judges them."""

    trials: Trials = field(repr=False)
    size: int
    dtype: str = "fp32"

    def __str__(self) -> str:
        return f"size {self.size:,} {self.dtype}"

    @property
    def outline(self) -> Outline:
        return self.trials.outline(self.size, self.dtype)

    def resized(self, size: int) -> Self:
        return replace(self, size=size)

    @property
    def flops(self) -> int:
        if (count := self.trials.op.flops) is None:
            return 0
        with _noting(f"flops was called with size={self.size}."):
            return math.ceil(amount("what flops returns", count(self.size), 1, 10**30))

    @property
    def input_bytes(self) -> int:
        return self.outline.input_bytes

    @property
    def output_bytes(self) -> int:
        return self.outline.output_bytes

    @property
    def least_bytes(self) -> int:
        return self.outline.least_bytes

    def make_inputs(self, device: torch.device | str, *, seed: int = 0, scale: float = 1) -> Inputs:
        made = self.trials.arguments(self.size, self.dtype, torch.device(device), seed)
        if scale != 1:
            floats = (x for x in tensors_in(made) if x.is_floating_point() and x.itemsize > 1)
            for x in {storage_of(x): x for x in floats}.values():
                x.new_empty(0).set_(x.untyped_storage()).mul_(scale)  # views keep their strides
        return tuple(self.outline.structure.flatten_up_to(made))

    def bind(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        outline = self.outline

        def bound(*leaves: Any) -> Any:
            with _noting(f"It was called with {outline.arguments}."):
                returned = _call(fn, outline.structure.unflatten(leaves))
            if outline.returns and returned is None:
                raise InputError(
                    f"the function returned None, but must return its result, as the reference of "
                    f"{self.trials.op.name} does"
                )
            return _results(returned if outline.returns else None, leaves, outline.changed)

        return bound

    def describe_slack(self) -> str:
        return "integers have to match, unless a rounding could decide them."

    def pytorch(self, *inputs: Any) -> Any:
        outline = self.outline
        returned = _call(self.trials.op.reference, outline.structure.unflatten(inputs))
        return _results(returned if outline.returns else None, inputs, outline.changed)


def result_name(place: str) -> str:
    """Of one of an outline's results, for a reader: "result[1]", or "inputs[0]"."""
    if argument := re.fullmatch(r"\[.(inputs.*).\]", place):
        return argument[1]
    return "result" + place.removeprefix("['result']")


def _call(fn: Callable[..., Any], arguments: Any) -> Any:
    with torch.enable_grad():  # the op may be another's backward pass
        return fn(**arguments) if isinstance(arguments, dict) else fn(*arguments)


def _results(returned: Any, leaves: Sequence[Any], changed: Mapping[str, int]) -> Any:
    if not changed:
        return returned
    return {"result": returned} | {name: leaves[place] for name, place in changed.items()}


def _touched_bytes(leaves: Sequence[Any], ledger: Ledger) -> int:
    """The arguments, once each, less any part that the reference is seen to leave alone."""
    total, by_storage = 0, dict[int, int]()
    for leaf in leaves:
        if torch.is_tensor(leaf):
            so_far = by_storage.get(storage_of(leaf), 0) + distinct_bytes(leaf)
            by_storage[storage_of(leaf)] = min(so_far, leaf.untyped_storage().nbytes())
        else:
            total += _bytes_of(leaf)
    for storage, size in by_storage.items():
        total += min(ledger.read[storage], size) + min(ledger.written[storage], size) or size
    return total


def _bytes_of(leaf: Any) -> int:
    """An object such as a QuantizedWeight has bytes too."""
    return distinct_bytes(leaf) if torch.is_tensor(leaf) else int(getattr(leaf, "nbytes", 0))


def _describe(leaf: Any) -> str:
    if not torch.is_tensor(leaf):
        return brief(leaf) if isinstance(leaf, int | float | str | None) else type(leaf).__name__
    dtype = ALL_DTYPE_NAMES.get(leaf.dtype, str(leaf.dtype).removeprefix("torch."))
    return f"{dtype}[{'×'.join(map(str, leaf.shape))}]"


@contextmanager
def _own_generators(device: torch.device, seed: int) -> Iterator[Callable[[], list[bytes]]]:
    """Seeds PyTorch's for the block, which gets a function that tells their states."""
    gpus = [device.index or 0] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        generators = [torch.default_generator, *(torch.cuda.default_generators[i] for i in gpus)]
        for generator in generators:
            generator.manual_seed(seed)
        yield lambda: [bytes(each.get_state().tolist()) for each in generators]


@contextmanager
def _noting(note: str) -> Iterator[None]:
    """The reader did not make this call, so an error has to say what it was."""
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise
