"""A rung of the token ladder is one way to run a decoding step."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from llmspeed_lab.core.composed import ComposedStage
from llmspeed_lab.core.stage import Overrides
from llmspeed_lab.engine.replay import Work
from llmspeed_lab.engine.state import Batch
from llmspeed_lab.engine.weights import Weights


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Rung(ComposedStage[Any]):
    family: ClassVar[str] = "token"

    @abstractmethod
    def logits(self, weights: Weights, batch: Batch, overrides: Overrides) -> torch.Tensor:
        """Adds the batch's tokens to its cache, and writes and returns `batch.logits`."""

    @abstractmethod
    def repeatable(self, step: Work, device: torch.device) -> Work:
        """What to call in place of `step`, once that has run."""

    def __call__(self, model: Any, n_ctx: int = 4096, **options: Any) -> Any:
        """A `lab.Engine` on this rung. Further keywords are the engine's, or set tunables."""
        from llmspeed_lab.engine.engine import Engine  # which is built on the rungs

        return Engine(model, n_ctx, stage=self, **options)
