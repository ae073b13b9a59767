"""Keeps a fork out of the middle of another thread's build or emulated launch.

A child has only the thread that forked. It would inherit the other's locks, held for good, and its
half-changed state: signal handlers, the emulator's memory, the builder's settings.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# The hook that is registered last runs first. Ours has to, because filelock's keeps other threads
# from releasing their locks, and so from finishing.
import filelock  # noqa: F401

_changed = threading.Condition(threading.Lock())
_busy_threads: set[int] = set()
_next_in_line = threading.Lock()  # a waiting fork holds it, so that no new work overtakes


@contextmanager
def forks_wait() -> Iterator[None]:
    """Another thread's `os.fork` waits until the block has ended."""
    thread = threading.get_ident()
    if thread in _busy_threads:
        yield
        return
    try:
        with _next_in_line:
            _busy_threads.add(thread)
        yield
    finally:
        with _changed:
            _busy_threads.discard(thread)
            _changed.notify_all()


def _before_fork() -> None:
    _next_in_line.acquire()
    _changed.acquire()
    _changed.wait_for(lambda: _busy_threads <= {threading.get_ident()})


def _after_fork() -> None:
    _changed.release()
    _next_in_line.release()


if hasattr(os, "register_at_fork"):  # Windows has none, and has to get as far as its own message
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
