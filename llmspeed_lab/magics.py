"""The notebook's magics: CUDA in a cell."""

import builtins
import keyword
import shlex
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, line_magic, magics_class, no_var_expand
from IPython.core.magic_arguments import argument, magic_arguments

from llmspeed_lab.core.registry import cuda_stage
from llmspeed_lab.errors import InputError, KernelError
from llmspeed_lab.exercises.catalogue import find_exercise
from llmspeed_lab.exercises.kept import KeptAnswer
from llmspeed_lab.own.compiling import compile_kernel
from llmspeed_lab.own.contents import Contents
from llmspeed_lab.own.files import save_source
from llmspeed_lab.own.launchers import BareKernel
from llmspeed_lab.own.module import Module
from llmspeed_lab.own.options import Options, parse_defines
from llmspeed_lab.own.programs import run_program, target_to_run
from llmspeed_lab.progress import progress


@magics_class
class CudaMagics(Magics):
    shell: Any

    @magic_arguments()
    @argument("name", nargs="?", help="a variable for the result; else one for each function")
    @argument("--like", metavar="STAGE", help="the stage of which the cell is an edited copy")
    @argument("--unchecked", action="store_true", help="skip the emulator's checks of each access")
    @argument("-D", action="append", default=[], metavar="NAME=VALUE", help="define a macro")
    @argument("-I", action="append", default=[], metavar="DIR", help="look for headers there")
    @argument("--trace", action="store_true", help="count each line's traffic in a main()")
    @argument("--emulator", action="store_true", help="run a main() there, even with a GPU")
    @no_var_expand
    @cell_magic
    def cuda(self, line: str, cell: str) -> Any:
        """Compile the cell with `lab.compile_kernel`. Run its `main()`, with what follows `--`."""
        own, _, rest = f" {' '.join(line.split())} ".partition(" -- ")
        given, text = _parse(self.cuda, own), _numbered(cell)
        name = given.name or ("mine" if given.like else None)
        _check_variable("cuda", name)
        defines = parse_defines(given.D)
        options = Options.checked(defines, given.I)
        contents = Contents(save_source(text, *options.include), options)
        is_program = contents.has_main and not given.like
        if not is_program and (rest or given.trace or given.emulator):
            raise InputError("--trace, --emulator and arguments are for a cell with a main()")

        compiled = None
        if name or contents.launchers or not is_program:
            settings = {"like": given.like, "checked": not given.unchecked, "include": given.I}
            compiled = compile_kernel(text, defines=defines, **settings)
            self.shell.push({name: compiled} if name else self._variables_for(compiled))
        return _run_main(contents, _split(rest), given) if is_program else compiled

    def _variables_for(self, module: Module) -> dict[str, Any]:
        """A kernel that has a launcher may never be called bare, and so takes no name in use."""
        members = {name: module[name] for name in dir(module) if name != "source"}
        kernels = {name for name, each in members.items() if isinstance(each, BareKernel)}
        in_use = vars(builtins) | self.shell.user_ns
        taken = {n for n in kernels & in_use.keys() if not isinstance(in_use[n], BareKernel)}
        spared = taken if kernels != members.keys() else set()
        return {name: each for name, each in members.items() if name not in spared}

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
    @argument("name", help="a lesson's, such as gemm/tiled, or a folder, such as ./softmax")
    @argument("--as", dest="variable", help="a variable for the answer, in place of `answer`")
    @no_var_expand
    @cell_magic
    def exercise(self, line: str, cell: str) -> Any:
        """Check the cell as an answer to that exercise, and keep it as a function."""
        from llmspeed_lab.widgets.verdicts import verdict_page  # brings matplotlib

        given, cuda = _parse(self.exercise, line), _numbered(cell)
        _check_variable("exercise", given.variable)
        chosen = find_exercise(given.name)
        with progress("Checking your answer ..."):
            verdict = chosen.grade(cuda)
        # Whatever the verdict, so that no earlier version is timed in its place.
        kept, variable = KeptAnswer(chosen, cuda, verdict), given.variable
        if not variable and isinstance(self.shell.user_ns.get("answer", kept), KeptAnswer):
            variable = "answer"
        if variable:
            self.shell.push({variable: kept})
        return verdict_page(chosen, verdict, variable)


def _check_variable(magic: str, name: str | None) -> None:
    if name and (not name.isidentifier() or keyword.iskeyword(name)):
        raise InputError(f"%%{magic} was given {name!r}, but needs the name of a variable")


def _run_main(contents: Contents, arguments: list[str], given: Any) -> Any:
    target = target_to_run(on_emulator=given.trace or given.emulator)
    watch = {"checked": not given.unchecked, "traced": given.trace}
    outcome = run_program(contents, arguments, target, in_notebook=True, **watch)
    if outcome.status:
        raise KernelError(str(outcome))
    if outcome.trace is None:
        return None
    from llmspeed_lab.widgets import traffic  # brings matplotlib

    return traffic(outcome.trace)


def _split(line: str) -> list[str]:
    try:
        return shlex.split(" ".join(line.split()))  # a pasted line may have odd spaces
    except ValueError as error:  # a quote that is never closed
        raise InputError(f"{error} in {line.strip()!r}") from None


def _parse(magic: Any, line: str) -> Any:
    try:
        return magic.parser.parse_args(_split(line))
    except UsageError as error:
        usage = magic.parser.format_usage().partition("%")[2].strip()
        raise InputError(f"{error}; usage: {usage}") from None


def _numbered(cell: str) -> str:
    """The magic takes the cell's first line, and errors should count as the editor does."""
    return f"\n{cell}"
