"""A stage that is Python over several kernels."""

import ast
import functools
import hashlib
import inspect
import io
import tokenize
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from llmspeed_lab.core.stage import Overrides, Problem, Stage
from llmspeed_lab.jit.kernel import Kernel
from llmspeed_lab.jit.target import Target


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ComposedStage(Stage[Problem]):
    """Its source is the Python file of its subclass, whose `__call__` launches `parts`."""

    parts: tuple[Stage[Any], ...]  # they need not be registered
    modules: tuple[ModuleType, ...] = ()  # further Python on which its speed depends
    relies_on: tuple[Stage[Any], ...] = ()  # likewise, stages that an op picks for it on some GPUs

    @property
    def source(self) -> Path:
        return Path(inspect.getfile(type(self)))

    @property
    def source_digest(self) -> str:
        files = [self.source, *(Path(inspect.getfile(module)) for module in self.modules)]
        code = [_code_only(file.read_text(encoding="utf-8")) for file in files]
        digests = (each.source_digest for each in (*self.parts, *self.relies_on))
        everything = "\n".join([*code, *digests])
        return hashlib.sha256(everything.encode()).hexdigest()[:12]

    def kernels(self, problem: Problem, target: Target, overrides: Overrides = ()) -> list[Kernel]:
        """Only a call shows which problems its parts get, so that call builds them."""
        return []

    def variants(self, target: Target, *, every_layout: bool = False) -> list[Kernel]:
        of_parts = (part.variants(target, every_layout=every_layout) for part in self.parts)
        return list(dict.fromkeys(kernel for kernels in of_parts for kernel in kernels))


@functools.lru_cache(maxsize=64)
def _code_only(python: str) -> str:
    """Without comments and docstrings. `ast.dump` would differ between versions of Python."""
    lines = python.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(python).readline):
        if token.type == tokenize.COMMENT:
            row, column = token.start
            lines[row - 1] = lines[row - 1][:column]
    for node in ast.walk(ast.parse(python)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            for row in range(node.lineno, (node.end_lineno or node.lineno) + 1):
                lines[row - 1] = ""
    return "\n".join(line.rstrip() for line in lines if line.strip())
