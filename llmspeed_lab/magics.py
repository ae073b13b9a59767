"""The notebook's magics: CUDA in a cell."""

import keyword
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, line_magic, magics_class, no_var_expand
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring

from llmspeed_lab.core.registry import cuda_stage
from llmspeed_lab.errors import InputError
from llmspeed_lab.exercises.catalogue import exercise_for
from llmspeed_lab.own.compiling import compile_kernel
from llmspeed_lab.progress import progress


@magics_class
class CudaMagics(Magics):
    shell: Any

    @magic_arguments()
    @argument("name", nargs="?", help="a variable for the result; else one for each launcher")
    @argument("--like", metavar="STAGE", help="the stage of which the cell is an edited copy")
    @argument("--unchecked", action="store_true", help="skip the emulator's checks of each access")
    @no_var_expand
    @cell_magic
    def cuda(self, line: str, cell: str) -> Any:
        """Compile the cell with `lab.compile_kernel`."""
        options = _parse(self.cuda, line)
        name = options.name or ("mine" if options.like else None)
        if name and (not name.isidentifier() or keyword.iskeyword(name)):
            raise InputError(f"%%cuda was given {name!r}, but needs the name of a variable")

        compiled = compile_kernel(_numbered(cell), like=options.like, checked=not options.unchecked)
        launchers = (each for each in dir(compiled) if each != "source")
        self.shell.push(
            {name: compiled} if name else {each: getattr(compiled, each) for each in launchers}
        )
        return compiled

    @magic_arguments()
    @argument("stage", help="such as gemm/tiled")
    @no_var_expand
    @line_magic
    def cuda_copy(self, line: str) -> None:
        """Put the stage's source into a new cell, ready to be edited."""
        original = cuda_stage(_parse(self.cuda_copy, line).stage)
        source = original.source.read_text()
        self.shell.set_next_input(f"%%cuda mine --like {original.name}\n{source}")

    @magic_arguments()
    @argument("stage", help="such as gemm/tiled")
    @no_var_expand
    @cell_magic
    def exercise(self, line: str, cell: str) -> Any:
        """Check the cell as an answer to the exercise in that stage's lesson."""
        from llmspeed_lab.widgets.verdicts import verdict_page  # brings matplotlib

        chosen = exercise_for(_parse(self.exercise, line).stage)
        with progress("Checking your answer ..."):
            return verdict_page(chosen, chosen.grade(_numbered(cell)))


def _parse(magic: Any, line: str) -> Any:
    try:
        return parse_argstring(magic, " ".join(line.split()))  # a pasted line may have odd spaces
    except (UsageError, ValueError) as error:  # the second is for a quote that is never closed
        usage = magic.parser.format_usage().partition("%")[2].strip()
        raise InputError(f"{error}; usage: {usage}") from None


def _numbered(cell: str) -> str:
    """The magic takes the cell's first line, and errors should count as the editor does."""
    return f"\n{cell}"
