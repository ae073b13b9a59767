"""A built answer. Each call of it is made in a new, confined process (child.py)."""

import marshal
import os
import re
import signal
import struct
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from llmspeed_lab.emulator.events import KINDS, Event
from llmspeed_lab.emulator.runtime import (
    LOGGED_EVENT,
    LOGGED_REQUEST,
    counts_by_site,
    site_counts,
    with_places,
)
from llmspeed_lab.emulator.symbols import Place, Symbols
from llmspeed_lab.emulator.tracing import Counts, trace_of
from llmspeed_lab.errors import InputError, SetupError
from llmspeed_lab.exercises.runs import USAGE, Run, Usage
from llmspeed_lab.exercises.verdict import NotYet, Race
from llmspeed_lab.exercises.workspace import BARE_PYTHON, Workspace
from llmspeed_lab.jit.target import STANDARD_EMULATOR
from llmspeed_lab.own.arguments import CType, pack_argument

_CHILD = Path(__file__).with_name("child.py")
_LOGS = {"emu_usage": USAGE, "emu_request_log": LOGGED_REQUEST, "emu_event_log": LOGGED_EVENT}
_MOST_ERROR_BYTES = 4000
_GARBLED = (ValueError, TypeError, IndexError, struct.error)
_DAMAGED = "it damaged the emulator's record of the call"
_RACE = re.compile(rb"\brace\b")


class Answer:
    def __init__(self, library: Path, runtime: Path, space: Workspace) -> None:
        self.printed = ""  # in the latest call
        self._library, self._runtime, self._space = library, runtime, space
        self._symbols = Symbols(lambda: library)
        (types,) = self._ask_child(None, parts=1)
        lines = types.decode(errors="replace").split("\n")
        self._result, *self._parameters = (CType(*line.partition(" ")[::2]) for line in lines)

    def __call__(self, *args: Any, overlook_races: bool = False) -> Run:
        """The tensors among `args` get what the call has left in them."""
        slots, tensors = self._pack(args)
        call = {
            "slots": slots,
            "tensors": {place: bytes_of(x).numpy().tobytes() for place, x in tensors.items()},
            "overlook_races": overlook_races,
            "max_shared_bytes": STANDARD_EMULATOR.max_shared_bytes,
            "returns_error": self._result.kind == "error",
            "entry_bytes": {name: entry.size for name, entry in _LOGS.items()},
        }
        _, printed, error, *parts = self._ask_child(call, parts=4 + len(_LOGS) + len(tensors))
        self.printed = printed.decode(errors="replace") + self.printed
        if error:
            fault = Race if _RACE.search(error) else NotYet
            text = error[:_MOST_ERROR_BYTES].decode(errors="replace")
            raise fault(with_places(text, self._symbols))
        try:
            return _read_run(parts, list(tensors.values()), self._symbols)
        except _GARBLED:
            raise NotYet(_DAMAGED) from None

    def _pack(self, args: Sequence[Any]) -> tuple[list[bytes], dict[int, torch.Tensor]]:
        """A slot for each parameter, and the tensors by the place of theirs."""
        places = [place for place, ctype in enumerate(self._parameters) if ctype.kind != "stream"]
        if len(places) != len(args):
            raise NotYet(
                f"the launcher takes {len(places)} arguments, but needs the starter's {len(args)}"
            )
        values, slots = dict(zip(places, args, strict=True)), [bytes(8)] * len(self._parameters)
        try:
            for place, value in values.items():
                slots[place] = pack_argument(
                    f"argument {place + 1}", self._parameters[place], value
                )
        except InputError as error:
            raise NotYet(f"the launcher needs the starter's parameters: {error}") from None
        return slots, {place: x for place, x in values.items() if torch.is_tensor(x)}

    def _ask_child(self, call: dict[str, Any] | None, parts: int) -> list[bytes]:
        report = self._space.folder / "report"
        report.write_bytes(b"")
        (self._space.folder / "call").write_bytes(marshal.dumps(call))
        confined = "" if os.environ.get("LLMSPEED_LAB_SANDBOX") == "0" else "confined"
        # Tokens and keys are often kept in the environment. Only the loader's settings are passed.
        settings = {k: v for k, v in os.environ.items() if k.endswith("LD_LIBRARY_PATH")}
        status, self.printed = self._space.run(
            *BARE_PYTHON, _CHILD, self._runtime, self._library, confined, environment=settings
        )

        sent = list(_parts_of(report.read_bytes()))
        if not sent:
            cause = self.printed.strip().rpartition("\n")[2] or f"status {status}"
            raise SetupError(f"cannot start the process that runs an answer: {cause}")
        if len(sent) > 1 and sent[1]:
            raise SetupError(f"cannot load a built answer: {sent[1].decode(errors='replace')}")
        if status == -signal.SIGKILL:  # an answer can send no signal
            raise SetupError("the process that runs the answer was killed: is memory short?")
        if status or len(sent) != 2 + parts:
            how = f"by {signal.strsignal(-status)!r}" if status < 0 else f"with status {status}"
            raise NotYet(f"it ended its process, {how}")
        return sent[2:]


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.flatten().view(torch.uint8)


def _parts_of(report: bytes) -> Iterator[bytes]:
    """Each comes after its length. Few are taken, in case the answer has written some."""
    position = 0
    for _ in range(100):
        start = position + 8
        position = start + int.from_bytes(report[position:start], sys.byteorder)
        if position > len(report):
            return
        yield report[start:position]


def _read_run(parts: Sequence[bytes], tensors: Sequence[torch.Tensor], symbols: Symbols) -> Run:
    counts, usage, request_log, event_log, *contents = parts
    addresses = {}
    for tensor, content in zip(tensors, contents, strict=True):
        (addresses[tensor.data_ptr()],) = struct.unpack_from("q", content)
        bytes_of(tensor).numpy()[:] = np.frombuffer(content, np.uint8, tensor.nbytes, offset=8)

    sites = [[int(word) for word in line.split()[:5]] for line in counts.splitlines()]
    requests = np.frombuffer(request_log, np.int64).reshape(-1, LOGGED_REQUEST.size // 8).copy()
    requests[:, 0] = np.array([site[0] for site in sites], np.int64)[requests[:, 0]]
    return Run(
        **asdict(sum((site_counts(*site) for site in sites), Counts())),
        usage=Usage(*USAGE.unpack(usage)),
        events=[Event(KINDS[kind], *rest) for kind, *rest in LOGGED_EVENT.iter_unpack(event_log)],
        requests=requests,
        addresses=addresses,
        find_lines=lambda: _counts_by_line(counts, symbols),
    )


def _counts_by_line(counts: bytes, symbols: Symbols) -> Mapping[Place, Counts]:
    try:
        return trace_of([counts_by_site(counts.decode().splitlines(), symbols)]).lines
    except _GARBLED:
        raise NotYet(_DAMAGED) from None
