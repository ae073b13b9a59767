"""A whole program for a GPU. `torch.utils.cpp_extension.load` would run part of it here."""

from pathlib import Path

from llmspeed_lab.jit import cache
from llmspeed_lab.jit.linking import link_flags
from llmspeed_lab.jit.recipes import Recipe
from llmspeed_lab.jit.resources import compile_in, run_tool

_NAME = "program"


def executable_for(recipe: Recipe) -> Path:
    def build(folder: Path) -> list[Path]:
        assert recipe.toolkit
        compile_in(folder, recipe, recipe.toolkit, "-c", "-o", "kernel.o")
        run_tool(
            recipe, folder, [str(recipe.compiler.path), "kernel.o", "-o", _NAME], link_flags(recipe)
        )
        return [folder / _NAME]

    cache.fill(recipe.entry, build, f"Building {recipe.purpose} ...")
    return recipe.entry / _NAME
