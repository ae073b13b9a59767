"""What the engine needs of any source of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from llmspeed_lab.engine.config import ModelConfig
from llmspeed_lab.engine.weights import Weights
from llmspeed_lab.errors import InputError
from llmspeed_lab.planning.engine.matrices import Matrices

WITHOUT_TOKENIZER = "pass token ids, or set engine.tokenizer"


class Checkpoint(ABC):
    """Its config is known at once. Nothing large is read or downloaded before `untie`."""

    name: str
    config: ModelConfig
    matrices: Matrices
    dtype: torch.dtype | None
    load_tokenizer: Callable[[], Any]  # the engine keeps this, so it must not hold any weights

    def untie(self) -> bool:
        """If the weights show that the head is not tied after all, it mends config and matrices."""
        return False

    @abstractmethod
    def load(
        self, dtype: torch.dtype, device: torch.device, quantized_to: str | None
    ) -> Weights: ...

    @abstractmethod
    def end_tokens(self) -> frozenset[int]: ...


@contextmanager
def reading(what: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the libraries' kinds of error differ between their versions
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"cannot read {what}: {reason}{advice}") from error
