"""Calls an emulated launcher through the runtime library, and reads back what happened."""

import ctypes
import re
import struct
import sys
import threading
from collections.abc import Iterable
from enum import IntEnum
from typing import Any
from weakref import WeakSet

import torch

from llmspeed_lab.emulator.events import KINDS, Event
from llmspeed_lab.emulator.requests import ACCESSES, Request
from llmspeed_lab.emulator.symbols import Place, Symbols
from llmspeed_lab.emulator.tracing import BlockSize, Counts, Observation, current_observation
from llmspeed_lab.errors import KernelError
from llmspeed_lab.forks import forks_wait

_CALL_CHAIN = re.compile(r"\{(?:(?P<launcher>\d+):)?(?P<offsets>(?: \d+)*) \}")
LOGGED_REQUEST = struct.Struct("37q")  # LoggedRequest in runtime/sites.h
LOGGED_EVENT = struct.Struct("6q")  # LoggedEvent in runtime/events.h
_BLOCK_SIZE = struct.Struct("3q")  # of Call::block_sizes in runtime/machine.h
one_call_at_a_time = threading.RLock()  # the runtime's state is global
# A dependent launch is checked against the calls before it, which may be of other libraries.
_symbols_by_launcher: dict[int | None, Symbols] = {}
_storages_seen: WeakSet[torch.UntypedStorage] = WeakSet()
_may_be_running = threading.Event()  # the last call's kernels


class Mode(IntEnum):
    """Mode in runtime/machine.h."""

    PLAIN = 0
    CHECKED = 1
    COUNTED = 2
    LOGGED = 3


class Runtime:
    def __init__(self, kernel: ctypes.CDLL) -> None:
        """Reached through a kernel's library, so it is the very copy that this kernel calls."""
        self._library = kernel
        self._library.emu_begin_call.argtypes = [ctypes.c_int, ctypes.c_size_t]
        for name in ("emu_add_tensor", "emu_forget_uses"):
            getattr(self._library, name).argtypes = [ctypes.c_size_t, ctypes.c_size_t]
        for name in ("emu_request_log", "emu_event_log", "emu_block_log"):
            getattr(self._library, name).restype = ctypes.c_void_p
        for name in ("emu_error", "emu_printed", "emu_counts"):
            getattr(self._library, name).restype = ctypes.c_char_p

    def run(
        self,
        launcher: Any,
        params: bytes,
        tensors: Iterable[torch.Tensor],
        symbols: Symbols,
        *,
        max_shared_bytes: int,
        checked: bool,
        name: str = "",
    ) -> int:
        """Returns the launcher's error code. `tensors` are the memory that it may touch."""
        observation = current_observation.get()
        mode = Mode.CHECKED if checked or observation else Mode.PLAIN
        if observation and observation.counted:
            mode = Mode.LOGGED if observation.logged else Mode.COUNTED
        with forks_wait(), one_call_at_a_time:
            self._library.emu_begin_call(mode, max_shared_bytes)
            if _may_be_running.is_set():
                self._library.emu_follow_last_call()
            _may_be_running.set()
            for tensor in tensors:
                self._library.emu_add_tensor(tensor.data_ptr(), _span_bytes(tensor))
                self._forget_uses_if_new(tensor.untyped_storage())
            if mode != Mode.PLAIN:
                _symbols_by_launcher[ctypes.cast(launcher, ctypes.c_void_p).value] = symbols
            status: int = self._library.emu_run(launcher, params)
            if printed := self._library.emu_printed():
                sys.stdout.write(printed.decode(errors="replace"))
            if error := self._library.emu_error().decode(errors="replace"):
                raise KernelError(with_places(error, symbols))
            if observation:
                self._report_to(observation, symbols)
                observation.names.append(name)
        return status

    def _forget_uses_if_new(self, storage: torch.UntypedStorage) -> None:
        if storage not in _storages_seen:
            _storages_seen.add(storage)
            self._library.emu_forget_uses(storage.data_ptr(), storage.nbytes())

    def _report_to(self, observation: Observation, symbols: Symbols) -> None:
        sites = self._library.emu_counts().decode().splitlines() if observation.counted else []
        observation.launches.append(counts_by_site(sites, symbols))
        observation.blocks.update(BlockSize(*each) for each in self._log("block", _BLOCK_SIZE))
        places = [place for place, _ in observation.launches[-1]]
        if observation.requests is not None:
            first_site = sum(map(len, observation.launches[:-1]))
            for site, block, warp, width, _, *lanes in self._log("request", LOGGED_REQUEST):
                addresses = tuple(None if address < 0 else address for address in lanes)
                access = ACCESSES[int(sites[site].split()[0])]
                observation.requests.append(
                    Request(first_site + site, places[site], access, block, warp, width, addresses)
                )
        if observation.events is not None:
            events = self._log("event", LOGGED_EVENT)
            observation.events += (Event(KINDS[kind], *rest) for kind, *rest in events)

    def _log(self, name: str, entry: struct.Struct) -> Iterable[tuple[int, ...]]:
        count = ctypes.c_size_t()
        start = getattr(self._library, f"emu_{name}_log")(ctypes.byref(count))
        size = count.value * entry.size
        return entry.iter_unpack(ctypes.string_at(start, size)) if size else ()


def finish_launches() -> None:
    """As synchronising does on a GPU, this leaves no kernel for a dependent launch to overlap."""
    with one_call_at_a_time:
        _may_be_running.clear()


def _span_bytes(tensor: torch.Tensor) -> int:
    """The distance from a tensor's first byte to just past its last."""
    if tensor.numel() == 0:
        return 0
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return (1 + sum((size - 1) * stride for size, stride in steps)) * tensor.element_size()


def _offsets(text: str) -> list[int]:
    return [int(offset) for offset in _CALL_CHAIN.findall(text)[0][1].split()]


def with_places(error: str, symbols: Symbols) -> str:
    """Puts file and line for each chain of calls, and quotes those lines underneath."""
    places: list[Place] = []

    def name(chain: re.Match[str]) -> str:
        library = _symbols_by_launcher.get(int(chain["launcher"] or 0), symbols)
        places.extend(library.places([_offsets(chain[0])]))
        return str(places[-1])

    message = _CALL_CHAIN.sub(name, error)
    quotes = (f"\n  {place}: {place.code}" for place in dict.fromkeys(places) if place.code)
    return message + "".join(quotes)


def counts_by_site(sites: list[str], symbols: Symbols) -> list[tuple[Place, Counts]]:
    """From the lines of `emu_counts`."""
    places = symbols.places([_offsets(site) for site in sites])
    counts = (site_counts(*map(int, site.split()[:5])) for site in sites)
    return list(zip(places, counts, strict=True))


def site_counts(access: int, requests: int, size: int, units: int, conflicts: int) -> Counts:
    """`access` is a position in ACCESSES."""
    return (
        Counts(global_load_requests=requests, global_load_sectors=units, global_load_bytes=size),
        Counts(global_store_requests=requests, global_store_sectors=units, global_store_bytes=size),
        Counts(shared_load_wavefronts=units, bank_conflicts=conflicts),
        Counts(shared_store_wavefronts=units, bank_conflicts=conflicts),
    )[access]
