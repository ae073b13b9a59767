"""How much work the emulator takes on, so that a call meant for a GPU fails at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from llmspeed_lab.emulator.tracing import current_observation
from llmspeed_lab.errors import InputError

# In multiply-adds, with the sizes rounded up to whole tiles.
WORK_LIMIT = 2**30
TRACED_WORK_LIMIT = 2**27


_is_limited: ContextVar[bool] = ContextVar("is_limited", default=True)


@contextmanager
def without_work_limit() -> Iterator[None]:
    """For a caller that has set a limit of its own, on all its launches together."""
    token = _is_limited.set(False)
    try:
        yield
    finally:
        _is_limited.reset(token)


def check_work(multiply_adds: int, *, checked: bool) -> None:
    traced = current_observation.get() is not None
    limit = TRACED_WORK_LIMIT if traced or checked else WORK_LIMIT
    if multiply_adds > limit and _is_limited.get():
        remedy = "trace a smaller size" if traced else "use CUDA tensors or a smaller size"
        raise InputError(
            f"too big for the emulator, which runs CPU tensors: this call takes {multiply_adds:,} "
            f"multiply-adds, counting whole tiles, and the limit is {limit:,}; {remedy}"
        )
