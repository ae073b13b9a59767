"""A reference in float64, as it stands and with its numbers nudged as rounding would nudge them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from llmspeed_lab.measure.calls import Arguments, Results, tensors_in

# Of a tensor and a generator: for each of its elements, how far to go, from -1 to 1.
Pattern = Callable[[torch.Tensor, torch.Generator], torch.Tensor]

# Operations that no kernel gets exactly. What follows may cancel their value and keep their error,
# as 1 - p does, which nudging the inputs alone would not show.
_ROUNDED = {"exp", "exp2", "pow", "rsqrt", "sqrt", "sigmoid"}
# A probability may be made as exp(score - lse), and is then off by a rounding of its score too.
_SOFTMAXES = {"_softmax", "_safe_softmax"}
_FUSED_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"  # no other takes float64
# Operations that kernels compute by way of a number near 1, as in 1 + erf(x) or log(1 + exp(x)), or
# by an intrinsic such as __sinf. Their error does not shrink with their value.
_ROUNDED_NEAR_ONE = {
    *("tanh", "erf", "erfc", "expm1", "elu", "softplus", "log_sigmoid_forward", "sin", "cos"),
    *("log", "log2", "log10", "log1p", "logaddexp", "sigmoid"),
}
_ROUNDED_NEAR_THEIR_INPUT = {"gelu", "gelu_backward", "mish", "mish_backward", "silu"}
# A relative error in a sum is an absolute one in its logarithm.
_LOGARITHMS_OF_SUMS = {"logsumexp", "logcumsumexp", "_log_softmax"}
# They add nothing up, though PyTorch does not tag them as pointwise.
_ELEMENTWISE = {"_to_copy", "copy", "fill", "masked_fill", "ones_like", "zeros_like", "full_like"}
# PyTorch has no rule for a tie in the first four. After a division, its rounding decides one.
_TIES_LEFT_OPEN = {"topk", "sort", "kthvalue", "median", "div", "reciprocal"}


class Nudge(NamedTuple):
    share: float  # of its value, by which a number moves
    near_one: float = 0  # how far one moves that is computed by way of a number near 1


def random_signs(x: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return torch.empty_like(x).random_(2, generator=generator).mul_(2).sub_(1)


def halves_apart(x: torch.Tensor, _: torch.Generator) -> torch.Tensor:
    """Shows a sum that climbs a long way and comes back, which random signs would not."""
    return _apart(x, lambda index: index < len(index) / 2)


def neighbours_apart(x: torch.Tensor, _: torch.Generator) -> torch.Tensor:
    """The same, for a sum that takes every other term."""
    return _apart(x, lambda index: index % 2 == 0)


def _apart(x: torch.Tensor, goes_up: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    pattern = x.new_zeros(())
    for size in x.shape:
        signs = torch.where(goes_up(torch.arange(size, device=x.device)), 1, -1)
        pattern = pattern[..., None] + signs / x.dim()
    return pattern


class Reference:
    def __init__(self, fn: Callable[..., Any], arguments: Arguments) -> None:
        self._fn, self._arguments = fn, arguments
        in_float64, survey = arguments.converted(_in_float64), _Survey(arguments)
        try:
            with survey:
                self.exact = in_float64.results_of(fn, "reference")
        except RuntimeError as error:
            error.add_note(
                "compare calls reference with its arguments in float64. Pass it any weights as "
                "arguments too, and make its other tensors in their dtype."
            )
            raise
        self.longest_sum = survey.longest_sum
        self.leaves_ties_open = survey.leaves_ties_open

    def own(self, dtype: torch.dtype | None) -> Results:
        """Its results with the floats in this dtype, or else in their own."""
        return self._try(self._arguments.converted(lambda x: x.to(dtype or x.dtype, copy=True)))

    def nudged(self, nudge: Nudge, seed: int, pattern: Pattern = random_signs) -> Results:
        """Its results with each input, and each operation that a kernel rounds, a little off."""

        @functools.cache
        def generator_on(device: torch.device) -> torch.Generator:
            # Not a seed that the inputs are likely to have been drawn with.
            return torch.Generator(device).manual_seed(0x5EED_0000 + seed)

        def moved(x: torch.Tensor) -> torch.Tensor:
            x = _in_float64(x)
            if _is_mask(x):
                return x
            return x.mul_(pattern(x, generator_on(x.device)).mul_(nudge.share).add_(1))

        arguments = self._arguments.converted(moved)
        with _Rounding(lambda x: random_signs(x, generator_on(x.device)), nudge):
            return self._try(arguments)

    def _try(self, arguments: Arguments) -> Results:
        """Leaves out what tells nothing: it may refuse these inputs, or select other elements."""
        try:
            results = arguments.results_of(self._fn, "reference")
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError, IndexError, AssertionError):
            return {}
        return {
            place: results[place]
            for place, exact in self.exact.items()
            if place in results and results[place].shape == exact.shape
        }


class _Watcher(TorchDispatchMode):
    """Sees each of PyTorch's operations, those of a backward pass included, once it has run."""

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.is_inference_mode_enabled():  # which leaves an operation made of others whole
            with self:
                if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        result = op(*args, **kwargs)
        self.after(op, args, kwargs, result)
        return result

    def after(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
        raise NotImplementedError


class _Survey(_Watcher):
    """Learns how many terms a sum of the reference's may have."""

    def __init__(self, arguments: Arguments) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._arguments = arguments
        self.longest_sum, self.leaves_ties_open = 1, False

    def after(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
        name = _name_of(op)
        self.leaves_ties_open |= name in _TIES_LEFT_OPEN and not kwargs.get("stable")
        if name == "lift_fresh":  # it may come from NumPy, whose work is not seen
            self._note(self._arguments.tensors, [result])
        elif not (op.is_view or torch.Tag.pointwise in op.tags or name in _ELEMENTWISE):
            self._note(tensors_in(args), tensors_in(result))

    def _note(self, inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]) -> None:
        """A sum runs along one dimension, or along all those that an output lacks."""
        fewest = min((x.numel() for x in outputs if x.dim() and x.numel()), default=1)
        for x in inputs:
            self.longest_sum = max(self.longest_sum, x.numel() // fewest, *x.shape)


class _Rounding(_Watcher):
    def __init__(self, signs: Callable[[torch.Tensor], torch.Tensor], nudge: Nudge) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._signs, self._nudge = signs, nudge

    def after(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
        name, value = _name_of(op), result[0] if isinstance(result, tuple) else result
        if not (isinstance(value, torch.Tensor) and value.is_floating_point()):
            return
        share, near_one = self._nudge
        if name in _ROUNDED:
            self._move(value, share * finite_size(value))
        if name in _SOFTMAXES:
            self._move(value, value * (share + self._rounding_of(args[0])))
        elif name == "_softmax_backward_data":  # attention takes its delta from a rounded result
            gradients, probabilities, dim = args[:3]
            typical = finite_size(gradients).mean(dim, keepdim=True)
            self._move(value, share * probabilities * typical)
        elif name == _FUSED_ATTENTION:
            out, lse = result
            self._move(out, share * finite_size(out))
            self._move(lse, self._rounding_of(lse))
        elif name in _LOGARITHMS_OF_SUMS:
            self._move(value, share)
        elif name in _ROUNDED_NEAR_ONE:
            self._move(value, near_one)
        elif name in _ROUNDED_NEAR_THEIR_INPUT:
            self._move(value, near_one * finite_size(args[0]))

    def _move(self, value: torch.Tensor, distance: torch.Tensor | float) -> None:
        value.add_(self._signs(value).mul_(distance))

    def _rounding_of(self, scores: torch.Tensor) -> torch.Tensor:
        """Bounded, because a masked score may be huge."""
        return (self._nudge.near_one * finite_size(scores)).clamp_(max=1 / 4)


def finite_size(x: torch.Tensor) -> torch.Tensor:
    """|x|, or 0 for NaN and infinity, which earn no tolerance."""
    return x.abs().nan_to_num_(0, posinf=0)


def _name_of(op: Any) -> str:
    """The same whether or not it works in place."""
    return str(op.overloadpacket.__name__).removesuffix("_")


def _in_float64(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.float64, copy=True)


def _is_mask(x: torch.Tensor) -> bool:
    """Its ones have to stay ones, for `mask == 1` or `(1 - mask) * -1e9`."""
    return bool(((x == 0) | (x == 1)).all())
