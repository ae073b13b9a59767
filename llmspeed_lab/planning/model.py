"""All that the planner knows of a model, whichever source described it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from llmspeed_lab.planning.engine.matrices import Matrices


@dataclass(frozen=True)
class Layer:
    """What one layer remembers of the text so far."""

    heads: int = 0  # of queries
    kv_heads: int = 0  # none in a layer without attention, or one that reads another's cache
    key_width: int = 0
    value_width: int = 0
    window: int | None = None  # how many tokens back it looks, if not all the way
    state_numbers: int = 0  # a recurrent layer keeps these for a sequence, however long
    blank: bool = False  # it has no attention, but llama.cpp gives it a place in the cache


@dataclass(frozen=True)
class Weights:
    """Bytes, divided as llama.cpp places them."""

    layers: tuple[int, ...]
    output: int  # on the GPU if any layer is
    embeddings: int  # only looked up, so they stay on the host
    basis: str  # where the figures come from, for the report
    estimated: bool = False


def spread(total: float, layers: int) -> tuple[int, ...]:
    """Where only the layers' total is known, they are taken to be equal."""
    return tuple((max(0, round(total)) + index) // layers for index in range(layers))


@dataclass(frozen=True)
class Parameters:
    """How many weights there are, which gives their bytes in any type."""

    layers: int
    embeddings: int
    tied: bool  # the embeddings serve as the output layer too


@dataclass(frozen=True)
class Shape:
    """The sizes that decide the KV cache and the working memory."""

    layers: tuple[Layer, ...]
    hidden: int
    vocabulary: int
    trained_context: int | None
    notes: tuple[str, ...] = ()

    @property
    def table(self) -> int:
        """The weights in the embeddings, and in the output layer."""
        return self.vocabulary * self.hidden


@dataclass(frozen=True)
class Settings:
    """How a model is run."""

    n_ctx: int = 0  # until it is settled
    batch: int = 1
    kv_type: str = "f16"
    flash_attention: bool = True
    gpu_layers: int = 2**31
    # Only a log sets the rest.
    pooled: bool = False  # n_ctx is for all the sequences together, and not for each
    cache_per_sequence: bool = False  # rather than one cache that they share
    cache_on_host: bool = False
    step_tokens: int = 512  # llama.cpp reads a prompt in steps of this many: its n_ubatch
    logged_tokens: int = 0  # a context that the build made just so, without rounding it
    companion_bytes: int = 0  # for a draft model, an encoder of images and adapters
    # The log's sizes over those of the rules.
    cache_scales: tuple[float, float] = (1, 1)  # in layers without a window, and with one
    state_scale: float = 1
    compute_scale: float = 1

    @property
    def tokens(self) -> int:
        return self.n_ctx if self.pooled else self.n_ctx * self.batch


@dataclass(frozen=True)
class Model:
    name: str
    shape: Shape
    weights: Weights
    parameters: Parameters | None  # a log may not count them
    settings: Settings = Settings()  # unless the caller chooses others
    # For the lab's engine. The call refuses a model that it cannot run, and a log has none.
    matrices: Callable[[], Matrices] | None = field(default=None, compare=False)
    mixture: str | None = None  # such as "q4_k_m", if the weights are taken to be quantised so
