"""A digest of what a kernel compiles to, in which no name counts. It takes nvcc, but no GPU."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from elftools.elf.elffile import ELFFile

from llmspeed_lab.jit import cache
from llmspeed_lab.jit.resources import compile_in, recipe_to_compile
from llmspeed_lab.jit.toolkit_choice import toolkit_to_compile
from llmspeed_lab.jit.variant import Variant

# The GPU's instructions, constants and static shared memory, and the launcher's code and numbers.
_ON_THE_GPU = re.compile(r"\.text\.|\.nv\.constant[1-9]|\.nv\.shared\.")
_ON_THE_HOST = re.compile(r"\.text|\.rodata\.cst")


def machine_code_digest(kernel: Variant) -> str:
    toolkit = toolkit_to_compile(kernel.target.arch)
    recipe = replace(recipe_to_compile(kernel, toolkit), name="machine code")

    def digest(folder: Path) -> list[Path]:
        # A section for each function, so that their order does not count either.
        compile_in(folder, recipe, toolkit, "-c", "--keep", "-Xcompiler=-ffunction-sections")
        (cubin,) = folder.glob("*.cubin")
        parts = [*_sections(cubin, _ON_THE_GPU), *_sections(folder / "kernel.o", _ON_THE_HOST)]
        (folder / "digest.txt").write_text(hashlib.sha256(b"".join(sorted(parts))).hexdigest())
        return [folder / "digest.txt"]

    cache.fill(recipe.entry, digest, "")
    return (recipe.entry / "digest.txt").read_text()


def _sections(path: Path, names: re.Pattern[str]) -> Iterator[bytes]:
    with path.open("rb") as file:
        for section in ELFFile(file).iter_sections():
            if names.match(section.name):
                yield hashlib.sha256(section.data()).digest()
