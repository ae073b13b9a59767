"""A case of generation: a real model's shape with random weights, and random prompts."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch

from llmspeed_lab.core.case import Expected, Inputs, WholeCall, WholeCallCase
from llmspeed_lab.dtypes import DTYPES
from llmspeed_lab.engine.config import ModelConfig
from llmspeed_lab.engine.judging.twins import compiled_generation, logits_in, stock_generation
from llmspeed_lab.engine.shapes import SHAPES, random_weights
from llmspeed_lab.engine.weights import Weights
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.weights import FITTED_TYPES, TYPES
from llmspeed_lab.planning.engine.matrices import type_for_rows

STOCK, COMPILED = "transformers", "transformers, compiled"
HEADLINE_MODEL = "llama-3.2-1b"


@dataclass(frozen=True)
class GenerationCase(WholeCallCase):
    """Its input is token ids [batch, prompt + new - 1]. `fn(weights, n_ctx, ...)` makes an engine.

    What is timed is `generate`, on the prompts. What `bind` gives is `logits`, on all the ids:
    [batch, new, vocabulary], so that one close call cannot change all that follows it.
    """

    model: str = HEADLINE_MODEL
    batch: int = 1
    prompt: int = 128
    new: int = 128
    dtype: str = "bf16"
    quantized_to: str = ""  # the linear layers' type, as in `Engine(weights=...)`

    def __post_init__(self) -> None:
        if self.model not in SHAPES:
            raise InputError(f"model is {self.model!r}, but must be one of {', '.join(SHAPES)}")
        if self.quantized_to not in ("", *FITTED_TYPES):
            choices = ", ".join(FITTED_TYPES)
            raise InputError(f"weights is {self.quantized_to!r}, but must be one of {choices}")

    def __str__(self) -> str:
        batch = f" B={self.batch}" * (self.batch > 1)
        model = f"{self.model} {self.quantized_to}".strip()
        return f"{model}{batch} {self.prompt}+{self.new} tokens {self.dtype}"

    @property
    def config(self) -> ModelConfig:
        return SHAPES[self.model]

    @property
    def tokens(self) -> int:
        return self.batch * self.new

    @property
    def least_bytes(self) -> int:
        """The weights, once for each step. The cache is left out."""
        return self.new * self._linear_bytes

    @property
    def output_bytes(self) -> int:
        return self.tokens * self.config.vocabulary * torch.float32.itemsize

    @property
    def kept_bytes(self) -> int:
        if not self.quantized_to:
            return self.config.weights_bytes
        return self._linear_bytes + 2 * self.config.vocabulary * self.config.hidden

    def resized(self, size: int) -> Self:
        return replace(self, new=size)

    def sample(self, tile: int, steps: int) -> Self:
        return replace(self, model="tiny", prompt=tile, new=1 + 2 * steps)

    def weights(self, device: torch.device) -> Weights:
        return random_weights(self.config, DTYPES[self.dtype], device, self.quantized_to or None)

    def make_inputs(self, device: torch.device | str, *, seed: int = 0, scale: float = 1) -> Inputs:
        shape, generator = (self.batch, self._length - 1), torch.Generator().manual_seed(seed)
        return (torch.randint(self.config.vocabulary, shape, generator=generator).to(device),)

    def bind(self, fn: Callable[..., Any]) -> Callable[..., torch.Tensor]:
        def call(ids: torch.Tensor) -> torch.Tensor:
            engine = self._engine(fn, ids.device)
            return torch.stack([engine.logits(row, self.prompt)[-self.new :] for row in ids])

        return call

    def pytorch(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self._logits(DTYPES[self.dtype], *inputs).float()

    def expected(self, *inputs: torch.Tensor) -> Expected:
        return self._expected(torch.float64, *inputs)

    def describe_slack(self) -> str:
        return "twice the largest error of transformers at that position, in the same 16 bits."

    def whole_call(self, fn: Callable[..., Any], inputs: Inputs) -> WholeCall:
        (ids,) = inputs
        engine, prompts = self._engine(fn, ids.device), ids[:, : self.prompt].tolist()
        return functools.partial(engine.generate, prompts, self.new, stop_at_eos=False)

    def whole_peers(self, inputs: Inputs, *, with_slow: bool) -> dict[str, WholeCall]:
        """The stock model takes seconds a call, and compiling takes a minute."""
        if self.quantized_to:  # transformers would run other bytes
            return {}
        (ids,) = inputs
        work = (self.weights(ids.device), ids[:, : self.prompt].contiguous(), self.new)
        peers = {}
        if with_slow and self.batch == 1 and self.new > 1:
            peers[COMPILED] = compiled_generation(*work)
        if self.model == HEADLINE_MODEL or self.new == 1:
            peers[STOCK] = stock_generation(*work)
        return peers

    def worst_ratio(self, inputs: Inputs, result: Any) -> float:
        """Fed the same tokens, transformers must find each within rounding of the likeliest."""
        (ids,) = inputs
        tokens = torch.tensor(result, device=ids.device).view(self.batch, self.new)
        forced = torch.cat([ids[:, : self.prompt], tokens[:, :-1]], 1)
        exact, slack = self._expected(torch.float32, forced)
        behind = exact.amax(-1) - exact.gather(-1, tokens[..., None])[..., 0]
        return float((behind / slack[..., 0]).nan_to_num(torch.inf).max())

    @property
    def _linear_bytes(self) -> int:
        """Quantised ones count as a GGUF file has them, without what repacking adds."""
        c = self.config
        if not self.quantized_to:
            return c.bytes_per_token

        def stored(rows: int, cols: int) -> int:
            kind = TYPES.get(type_for_rows(self.quantized_to, cols) or "")
            return rows * (cols // kind.weights * kind.gguf_bytes if kind else 2 * cols)

        queries, keys = c.heads * c.head_dim, c.kv_heads * c.head_dim
        layer = stored(queries + 2 * keys + 2 * c.intermediate, c.hidden)
        layer += stored(c.hidden, queries) + stored(c.hidden, c.intermediate)
        return c.layers * layer + stored(c.vocabulary, c.hidden)

    @property
    def _length(self) -> int:
        return self.prompt + self.new

    def _engine(self, fn: Callable[..., Any], device: torch.device) -> Any:
        return fn(self.weights(device), self._length, batch=self.batch)

    def _logits(self, dtype: torch.dtype, ids: torch.Tensor) -> torch.Tensor:
        return logits_in(dtype, self.weights(ids.device), ids, self.new)

    def _expected(self, precision: torch.dtype, ids: torch.Tensor) -> Expected:
        exact = self._logits(precision, ids)
        own_error = (self.pytorch(ids) - exact).abs_().amax(-1, keepdim=True)
        return Expected(exact, (2 * own_error).expand_as(exact))
