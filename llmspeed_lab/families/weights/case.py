"""The reference, tolerance, bytes and peers of a product with quantised weights."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch

from llmspeed_lab.core.case import Expected, Inputs, ProductCase, random_normal, summation_error
from llmspeed_lab.core.peers import Peer, those_that_run
from llmspeed_lab.dtypes import DTYPES
from llmspeed_lab.families.gemm import LLAMA_LAYERS
from llmspeed_lab.families.weights.call import LinearProblem
from llmspeed_lab.families.weights.storage import GROUP, TYPES, QuantizedWeight, quantize_weight
from llmspeed_lab.multiples import round_up

DENSE = "16-bit cuBLAS"
INT4 = "PyTorch's int4"
_INT4_GROUP = 128


def expected_linear(x: torch.Tensor, w: QuantizedWeight) -> Expected:
    """A kernel may round each weight to x's dtype, or each x to 2^-16 of its group's largest."""
    kind, x, weights = torch.finfo(x.dtype), x.double(), w.dequantize().double()

    def group_largest(values: torch.Tensor) -> torch.Tensor:
        return torch.amax(values.unflatten(-1, (-1, GROUP)).abs(), -1)

    # The roundings have either sign, so together they grow like a random walk.
    widest = group_largest(weights).repeat_interleave(GROUP, -1)
    of_weights = (
        kind.eps * (x.square() @ (weights.abs() + widest / 4 + kind.tiny).square().T).sqrt()
    )
    of_x = 2**-15 * (GROUP * group_largest(x).square() @ group_largest(weights).square().T).sqrt()
    in_fp32 = summation_error(x.shape[-1]) * (x.abs() @ widest.T)
    return Expected(x @ weights.T, 2 * of_weights + 4 * of_x + in_fp32)


@dataclass(frozen=True)
class QuantizedCase(ProductCase):
    """x [M, K] times weights [N, K], transposed. Its inputs are x and the weights' planes."""

    dtype: str = "bf16"
    type: str = "Q4_K"

    def __str__(self) -> str:
        return f"M={self.m} N={self.n} K={self.k} {self.type} {self.dtype}"

    @property
    def problem(self) -> LinearProblem:
        return LinearProblem(self.m, self.n, self.k, DTYPES[self.dtype], self.type)

    def resized(self, size: int) -> Self:
        return replace(self, m=size)

    def sample(self, tile: int, steps: int) -> Self:
        return replace(self, m=3 * steps, n=tile, k=round_up(4 * tile, TYPES[self.type].weights))

    @property
    def weight_bytes(self) -> int:
        """As a GGUF file has them."""
        kind = TYPES[self.type]
        return self.n * self.k // kind.weights * kind.gguf_bytes

    @property
    def input_bytes(self) -> int:
        return 2 * self.m * self.k + self.weight_bytes

    @property
    def output_bytes(self) -> int:
        return 2 * self.m * self.n

    def make_inputs(self, device: torch.device | str, *, seed: int = 0, scale: float = 1) -> Inputs:
        (x,) = random_normal([(self.m, self.k)], DTYPES[self.dtype], device, seed, scale)
        return x, _random_planes(self.n, self.k, self.type, torch.device(device), seed).clone()

    def weight(self, planes: torch.Tensor) -> QuantizedWeight:
        return QuantizedWeight.of_planes(planes, self.type, (self.n, self.k))

    def bind(self, fn: Callable[..., Any]) -> Callable[..., torch.Tensor]:
        return lambda x, planes: fn(x, self.weight(planes))

    def pytorch(self, *inputs: torch.Tensor) -> torch.Tensor:
        x, planes = inputs
        return x @ self.weight(planes).dequantize().to(x.dtype).T

    def expected(self, *inputs: torch.Tensor) -> Expected:
        x, planes = inputs
        return expected_linear(x, self.weight(planes))

    def peers(self, inputs: Inputs, *, with_unfused: bool = False) -> dict[str, Peer]:
        """Each keeps weights of its own for every copy of the inputs, so L2 helps it no more."""
        dtype, device = inputs[0].dtype, inputs[0].device
        dense = self.weight(inputs[1]).dequantize(dtype)
        own_dense = _OwnCopies(lambda: (dense.clone().T,))
        own_int4 = _OwnCopies(lambda: _random_int4(self.n, self.k, dtype, device))
        peers: dict[str, Peer] = {DENSE: lambda x, planes: torch.mm(x, *own_dense(planes))}
        if self.m <= 64:
            peers[INT4] = lambda x, planes: torch._weight_int4pack_mm(x, *own_int4(planes))
        return those_that_run(peers, inputs)

    def describe_slack(self) -> str:
        return "the rounding of each weight to 16 bits, and the roundings of an FP32 sum."


def llama_layers(tokens: int, dtype: str = "bf16") -> list[QuantizedCase]:
    """Llama 3 8B's four, in both types of four bits."""
    shapes = dict.fromkeys((layer.n, layer.k) for layer in LLAMA_LAYERS)
    return [QuantizedCase(tokens, *nk, dtype, kind) for kind in ("Q4_0", "Q4_K") for nk in shapes]


class _OwnCopies:
    """Makes enough at once to exceed L2, because none may be made while a graph is captured."""

    def __init__(self, make: Callable[[], tuple[Any, ...]]) -> None:
        self._make = make
        self._copies: list[tuple[Any, ...]] = []
        self._turns: dict[int, int] = {}

    def __call__(self, planes: torch.Tensor) -> tuple[Any, ...]:
        if not self._copies:
            l2 = (
                torch.cuda.get_device_properties(planes.device).L2_cache_size
                if planes.is_cuda
                else 1
            )
            self._copies = [self._make() for _ in range(min(-(-2 * l2 // planes.nbytes), 256))]
        turn = self._turns.setdefault(planes.data_ptr(), len(self._turns))
        return self._copies[turn % len(self._copies)]


@functools.lru_cache(maxsize=1)
def _random_planes(n: int, k: int, type: str, device: torch.device, seed: int) -> torch.Tensor:
    (weights,) = random_normal([(n, k)], torch.float32, device, seed + 1, k**-0.5)
    return quantize_weight(weights, type).planes


def _random_int4(n: int, k: int, dtype: torch.dtype, device: torch.device) -> tuple[Any, ...]:
    codes = torch.randint(256, (n, k // 2), dtype=torch.uint8, device=device)
    scales = torch.randn(k // _INT4_GROUP, n, 2, dtype=dtype, device=device)
    return torch._convert_weight_to_int4pack(codes, 8), _INT4_GROUP, scales
