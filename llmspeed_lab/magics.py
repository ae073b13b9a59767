"""The notebook's magics: CUDA in a cell."""

import argparse
import functools
import keyword
from typing import Any, NoReturn

from llmspeed_lab.core.registry import cuda_stage
from llmspeed_lab.errors import InputError
from llmspeed_lab.exercises.catalogue import exercise_for
from llmspeed_lab.own.compiling import compile_kernel
from llmspeed_lab.progress import progress


def register(shell: Any) -> None:
    for kind, magic in (("cell", cuda), ("line", cuda_copy), ("cell", exercise)):
        bound = functools.update_wrapper(functools.partial(magic, shell), magic)
        bound.__dict__["_ipython_magic_no_var_expand"] = True  # the line is not Python
        shell.register_magic_function(bound, kind, magic.__name__)


def cuda(shell: Any, line: str, cell: str) -> Any:
    """%%cuda [NAME] [--like STAGE] [--unchecked]

    Compile the cell with `lab.compile_kernel`, and put the result in the variable NAME. With no
    NAME, each launcher becomes a variable of its own name.
    """
    parser = _Parser("%%cuda", add_help=False)
    parser.add_argument("name", nargs="?")
    parser.add_argument("--like")
    parser.add_argument("--unchecked", action="store_true")
    options = parser.parse_args(line.split())
    name = options.name or ("mine" if options.like else None)
    if name and (not name.isidentifier() or keyword.iskeyword(name)):
        raise InputError(f"%%cuda was given {name!r}, but needs the name of a variable")

    compiled = compile_kernel(_numbered(cell), like=options.like, checked=not options.unchecked)
    launchers = (each for each in dir(compiled) if each != "source")
    shell.push({name: compiled} if name else {each: getattr(compiled, each) for each in launchers})
    return compiled


def cuda_copy(shell: Any, line: str) -> None:
    """%cuda_copy STAGE

    Put the stage's source into a new cell, ready to be edited.
    """
    original = cuda_stage(line.strip())
    shell.set_next_input(f"%%cuda mine --like {original.name}\n{original.source.read_text()}")


def exercise(shell: Any, line: str, cell: str) -> Any:
    """%%exercise STAGE

    Check the cell as an answer to the exercise in that stage's lesson.
    """
    from llmspeed_lab.widgets.verdicts import verdict_page  # brings matplotlib

    chosen = exercise_for(line.strip())
    with progress("Checking your answer ..."):
        return verdict_page(chosen, chosen.grade(_numbered(cell)))


def _numbered(cell: str) -> str:
    """The magic takes the cell's first line, and errors should count as the editor does."""
    return f"\n{cell}"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; {self.format_usage().strip()}")
