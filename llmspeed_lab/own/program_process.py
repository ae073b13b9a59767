"""The process in which a whole program runs on the emulator. See runtime/programs.cpp.

This is a script that imports neither torch nor the lab, so that it starts in milliseconds.
"""

import ctypes
import os
import signal
import sys


def main(runtime_path: str, library: str, mode: str, shared: str, report: str, *words: str) -> None:
    for number in (signal.SIGINT, signal.SIGPIPE):  # as they are in a program of its own
        signal.signal(number, signal.SIG_DFL)
    runtime = ctypes.CDLL(runtime_path)
    runtime.emu_begin_call(int(mode), ctypes.c_size_t(int(shared)))
    arguments = (ctypes.c_char_p * (len(words) + 1))(*map(os.fsencode, words))
    runtime.emu_run_program(os.fsencode(library), arguments, os.fsencode(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
