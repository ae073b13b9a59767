"""Builds CUDA for the emulator: the preprocessor, the front end, the compiler and the linker."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from llmspeed_lab.emulator import COMPILER_MACROS
from llmspeed_lab.emulator.frontend import rewrite
from llmspeed_lab.emulator.frontend.unit import Refusal
from llmspeed_lab.jit.diagnostics import ToolFailed
from llmspeed_lab.jit.linking import debug_information, link_flags
from llmspeed_lab.jit.preludes import Precompiled, Tools
from llmspeed_lab.jit.recipes import LIBRARY_NAME, EmulatorRecipe
from llmspeed_lab.jit.sources import write_sources

Run = Callable[[Sequence[str | Path]], None]


class HostBuild:
    """The steps of one build. `run` runs a command in `folder`, or raises `ToolFailed`."""

    def __init__(self, recipe: EmulatorRecipe, folder: Path, run: Run) -> None:
        self._recipe, self._folder, self._run = recipe, folder, run
        self._prelude = Precompiled(recipe.prelude)

    def preprocess(self) -> None:
        """Leaves the files that the front end takes."""
        recipe = self._recipe
        precompiled = self._prelude.read_once
        # The prelude has both their macros and their declarations.
        headers = {n: "" if n in precompiled else text for n, text in recipe.prelude.files.items()}
        write_sources(headers | recipe.files, self._folder)
        replace(recipe.options, precompiled=precompiled).save(self._folder)
        command = self._prelude.preprocessor(recipe, COMPILER_MACROS)
        arch = recipe.options.arch
        on_device = [f"-D__CUDA_ARCH__={arch}0", f"-D__CUDA_ARCH_FEAT_SM{arch}_ALL"]
        self._run([*command, *on_device, "-o", rewrite.DEVICE_PASS])
        (self._folder / rewrite.HOST_PASS).unlink(missing_ok=True)
        if any("__CUDA_ARCH_" in text for text in (*recipe.files.values(), *recipe.flags)):
            self._run([*command, "-o", rewrite.HOST_PASS])

    def compile(self) -> None:
        """What the front end has left."""
        self._run([*self._prelude.compiler(self._recipe), rewrite.REWRITTEN, "-o", "kernel.o"])

    def link(self) -> Path:
        compiler, flags = self._recipe.compiler, link_flags(self._recipe)
        command = [str(compiler.path), "-shared", "kernel.o", *flags, "-o", LIBRARY_NAME]
        try:
            self._run([*command, *self._recipe.lean_link_flags])
        except ToolFailed:
            self._run(command)
        return self._folder / LIBRARY_NAME


def build(recipe: EmulatorRecipe, folder: Path, log: Path) -> list[Path]:
    """Build in the empty `folder`. Returns the library, and what belongs beside it."""
    tools = Tools(folder)
    steps = HostBuild(recipe, folder, tools.run)
    steps.preprocess()
    try:
        rewrite.rewrite_files(folder)
    except Refusal as refusal:
        raise ToolFailed(refusal) from None
    steps.compile()
    library = steps.link()
    log.write_text("\n".join(tools.commands), errors="replace")
    return [library, *debug_information(library, recipe.compiler)]
