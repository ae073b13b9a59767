"""The variants of a sweep: one source, built with each setting of its macros."""

import itertools
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from llmspeed_lab.checks import brief
from llmspeed_lab.errors import BuildError, InputError, SetupError
from llmspeed_lab.own.compiling import compile_kernel
from llmspeed_lab.own.module import Module
from llmspeed_lab.own.options import Macros, Options
from llmspeed_lab.progress import progress

MOST_VARIANTS = 32

Source = str | os.PathLike[str] | Module
Sweep = Mapping[str, Any] | Sequence[Macros]


@dataclass(frozen=True)
class Build:
    defines: Macros
    module: Module | None = None
    error: BuildError | None = None

    @property
    def label(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.defines.items()) or "as it is"


def settings_of(defines: Sweep) -> list[Macros]:
    """A dict of lists means every combination, and a list of dicts just those."""
    if isinstance(defines, Mapping):
        choices = [_choices(values) for values in defines.values()]
        _check_count(math.prod(map(len, choices)) if choices else 0)
        defines = [dict(zip(defines, each, strict=True)) for each in itertools.product(*choices)]
    if not isinstance(defines, Sequence) or not all(isinstance(each, Mapping) for each in defines):
        raise InputError(
            f"defines is {brief(defines)}, but must be a dict of lists, such as "
            "{'TILE': [16, 32]}, or a list of dicts"
        )
    _check_count(len(defines))
    return list({frozenset(Options.checked(each, ()).defines): each for each in defines}.values())


def build_all(source: Source, settings: Sequence[Macros]) -> list[Build]:
    """A static_assert may rule a setting out, so it raises only if none compiles."""
    builds = []
    for defines in settings:
        build = Build(defines)
        try:
            with progress(f"Building {build.label} ..."):
                builds.append(replace(build, module=_module(source, defines)))
        except SetupError:
            raise
        except BuildError as error:
            builds.append(replace(build, error=error))
    if (first := builds[0].error) and all(each.error for each in builds):
        first.add_note(f"That is with {builds[0].label}, and no other variant compiles either.")
        raise first
    _refuse_idle_macros(builds)
    return builds


def _module(source: Source, defines: Macros) -> Module:
    if isinstance(source, Module):
        return source._redefined(defines)
    module: Module = compile_kernel(source, defines=defines)
    return module


def _choices(values: Any) -> Sequence[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [values]
    return list(itertools.islice(values, MOST_VARIANTS + 1))


def _check_count(count: int) -> None:
    if not 1 <= count <= MOST_VARIANTS:
        amount = "too many variants" if count else "no variant"
        raise InputError(f"defines gives {amount}: a sweep takes from 1 to {MOST_VARIANTS}")


def _refuse_idle_macros(builds: Sequence[Build]) -> None:
    """Or a misspelt macro would give equal variants, which differ in time by chance."""
    tokens = [(each.defines, each.module._contents.tokens) for each in builds if each.module]
    has_effect: dict[str, bool] = {}
    for (one, code), (other, others_code) in itertools.combinations(tokens, 2):
        changed = [name for name in {**one, **other} if one.get(name) != other.get(name)]
        if len(changed) == 1 or code == others_code:
            for name in changed:
                has_effect[name] = has_effect.get(name, False) or code != others_code
    if idle := [name for name, acts in has_effect.items() if not acts]:
        raise InputError(
            f"the value of {idle[0]} changes nothing in the source. If the source defines it, put "
            f"that inside #ifndef {idle[0]}"
        )
