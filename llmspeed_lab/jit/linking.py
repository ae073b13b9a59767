"""What the linker is told, and what it leaves to another tool on a Mac."""

from pathlib import Path

from llmspeed_lab.emulator.symbols import DEBUG_SUFFIX
from llmspeed_lab.errors import SetupError
from llmspeed_lab.jit.recipes import LIBRARY_NAME, Recipe
from llmspeed_lab.jit.toolchain import HostCompiler, find_program, output_of


def link_flags(recipe: Recipe) -> list[str]:
    libraries = [*map(str, recipe.libraries)]
    if recipe.compiler.for_mac:
        # Whatever links against a library records this name. It would else be this attempt's.
        name = f"@rpath/{recipe.entry.name}/{LIBRARY_NAME}"
        flags = [f"-Wl,-install_name,{name}", *libraries, *_rpath(recipe.entry.parent)]
    else:  # the emulator is reached through a kernel's library, even one that never calls it
        flags = ["-Wl,--no-as-needed", *libraries]
    if recipe.toolkit:
        flags += [str(recipe.toolkit.cudart), *_rpath(recipe.toolkit.cudart.parent)]
    return [*flags, *recipe.link_flags]


def debug_information(library: Path, compiler: HostCompiler) -> list[Path]:
    """Apple's linker leaves the line numbers in the object file, which goes with the attempt."""
    if not compiler.for_mac:
        return []
    debug_file = library.with_suffix(DEBUG_SUFFIX)
    dsymutil = find_program("dsymutil")
    said = output_of(dsymutil, "--flat", str(library), "-o", str(debug_file)) if dsymutil else ""
    if not debug_file.exists():
        reason = said.strip() or "it is missing"
        raise SetupError(f"dsymutil does not work ({reason}): run `xcode-select --install`")
    return [debug_file]


def _rpath(folder: Path) -> list[str]:
    return ["-Xlinker", "-rpath", "-Xlinker", str(folder)]
