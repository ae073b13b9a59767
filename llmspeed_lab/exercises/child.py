"""The process in which an answer runs: it confines itself, loads the answer and makes one call.

This is a script that imports neither torch nor the lab, so that it starts in milliseconds. It is
given a trial's arguments and never the right values, and its report is bytes, not objects.
"""

import ctypes
import marshal
import mmap
import os
import struct
import sys
from io import BufferedWriter

_LOGGED_MODE = 3  # Mode in emulator/runtime/machine.h


def main(runtime_path: str, answer_path: str, confined: str) -> None:
    runtime = ctypes.CDLL(runtime_path)
    for name in ("emu_confine", "emu_error", "emu_printed", "emu_counts"):
        getattr(runtime, name).restype = ctypes.c_char_p
    with open("call", "rb") as file:
        call = marshal.load(file)

    with open("report", "wb") as report:
        if confined and (fault := runtime.emu_confine(os.fsencode(answer_path))):
            sys.exit(
                f"the system will not confine it ({fault.decode()}); LLMSPEED_LAB_SANDBOX=0 runs "
                "answers with your own rights"
            )
        _send(report, b"")  # from here on, a sudden end is the answer's doing
        try:
            answer = ctypes.CDLL(answer_path)
        except OSError as error:
            _send(report, str(error).encode(errors="replace"))
            return
        _send(report, b"")
        _send(report, _parameter_types(answer))
        if call:
            _run(runtime, answer, report, **call)
    ctypes.CDLL(None).fflush(None)
    os._exit(0)


def _parameter_types(answer: ctypes.CDLL) -> bytes:
    """A line for the result and one for each parameter, from lab_types in launchers.cuh."""
    answer.lab_types.restype = ctypes.POINTER(ctypes.c_char_p * 2)
    table, lines = answer.lab_types(0), list[bytes]()
    while (row := table[len(lines)])[0]:
        lines.append(b" ".join(row))
    return b"\n".join(lines)


def _run(
    runtime: ctypes.CDLL,
    answer: ctypes.CDLL,
    report: BufferedWriter,
    slots: list[bytes],
    tensors: dict[int, bytes],
    overlook_races: bool,
    max_shared_bytes: int,
    returns_error: bool,
    entry_bytes: dict[str, int],
) -> None:
    runtime.emu_begin_call(_LOGGED_MODE, ctypes.c_size_t(max_shared_bytes))
    if overlook_races:
        runtime.emu_overlook_races()
    memory = {}
    for place, content in tensors.items():
        # With a gap, so that an overrun does not land in the next tensor.
        memory[place] = mmap.mmap(-1, len(content) + mmap.PAGESIZE)
        memory[place].write(content)
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory[place]))
        slots[place] = struct.pack("P", start)
        runtime.emu_add_tensor(ctypes.c_size_t(start), ctypes.c_size_t(len(content)))

    result = ctypes.c_int64()
    params = struct.pack("qP", 0, ctypes.addressof(result)) + b"".join(slots)
    status = runtime.emu_run(answer.lab_launch, params) or returns_error * result.value
    answer.lab_describe_error.restype = ctypes.c_char_p
    failure = b"your kernel failed: " + answer.lab_describe_error(status) if status else b""

    _send(report, runtime.emu_printed())
    _send(report, runtime.emu_error() or failure)
    _send(report, runtime.emu_counts())
    for name, size in entry_bytes.items():
        log, entries = runtime[name], ctypes.c_size_t()
        log.restype = ctypes.c_void_p
        start = log(ctypes.byref(entries))
        _send(report, ctypes.string_at(start, entries.value * size))
    for place, content in tensors.items():
        _send(report, slots[place] + memory[place][: len(content)])


def _send(report: BufferedWriter, part: bytes) -> None:
    report.write(struct.pack("Q", len(part)) + part)
    report.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
