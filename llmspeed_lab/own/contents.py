"""What a reader's source has for Python to call, and what it takes to build it."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from llmspeed_lab.core.stage import CUDA_DIRECTORY
from llmspeed_lab.emulator.frontend.outline import Function
from llmspeed_lab.emulator.frontend.tokens import words_in
from llmspeed_lab.jit.declarations import outline_of
from llmspeed_lab.jit.sources import take_snapshot
from llmspeed_lab.own.options import Options

DEFINES = {"ELEMENT": "fp16"}  # for a source that includes the lab's headers
_DEVICE_VARIABLE = {"__device__", "__constant__", "__managed__"}


class Contents:
    """Of the source and its own headers, once their macros are expanded."""

    def __init__(self, source: Path, options: Options) -> None:
        self.source, self.options = source, options
        snapshot = take_snapshot(source, options.include)
        outline = outline_of(snapshot, DEFINES | dict(options.defines))
        self.tokens = outline.code.texts
        self.words = frozenset(self.tokens)
        self.library_headers = snapshot.library_headers
        self.has_device_variables = any(v.specifiers & _DEVICE_VARIABLE for v in outline.variables)

        self.prints = not self.words.isdisjoint(("printf", "puts", "cout"))

        # What the lab's own headers export is not for the reader to call.
        words = {path: {*words_in(text)} for path, text in snapshot.texts.items()}
        labs = (each for path, each in words.items() if CUDA_DIRECTORY in path.parents)
        self._labs_names = set[str]().union(*labs) - words[source.resolve()]
        self._functions = [f for f in outline.functions if f.body and not f.scope.is_class]

    @property
    def has_main(self) -> bool:
        return any(function.qualified_name == "main" for function in self._functions)

    @property
    def launchers(self) -> dict[str, Function]:
        exported = {name: f for name, f in self.plain_host_functions.items() if f.is_extern_c}
        return {name: f for name, f in exported.items() if f.name not in self._labs_names}

    @property
    def plain_kernels(self) -> dict[str, Function]:
        return _plain(self.kernels)

    @property
    def kernel_templates(self) -> dict[str, Function]:
        return {name: f[0] for name, f in self.kernels.items() if f[0].template is not None}

    @property
    def plain_host_functions(self) -> dict[str, Function]:
        return _plain(self.host_functions)

    @cached_property
    def kernels(self) -> dict[str, list[Function]]:
        return _by_name(function for function in self._functions if function.is_kernel)

    @cached_property
    def host_functions(self) -> dict[str, list[Function]]:
        return _by_name(function for function in self._functions if not function.runs_on_device)


def _by_name(functions: Iterable[Function]) -> dict[str, list[Function]]:
    """Overloads, and a template's specialisations, share a name."""
    found = defaultdict(list)
    for function in functions:
        found[function.qualified_name].append(function)
    return dict(found)


def _plain(functions: dict[str, list[Function]]) -> dict[str, Function]:
    """Those whose name is enough to take their address."""
    return {name: f[0] for name, f in functions.items() if len(f) == 1 and f[0].template is None}


def parameter_names(function: Function | None, count: int) -> list[str]:
    """Where the source gives none, or a pack stands for several, they are numbered."""
    names = [each.name for each in function.parameters] if function else []
    if len(names) != count:
        names = [None] * count
    return [name or f"argument {place}" for place, name in enumerate(names, start=1)]
