"""A reader's source, whose functions and kernels can be called with tensors and numbers."""

import re
from typing import Any

from llmspeed_lab.errors import BuildError, InputError
from llmspeed_lab.jit.kernel import Kernel
from llmspeed_lab.jit.target import Target
from llmspeed_lab.own import torch_sources
from llmspeed_lab.own.contents import Contents
from llmspeed_lab.own.files import WRAPPER_NAME, save_source
from llmspeed_lab.own.launchers import BareKernel, Launcher
from llmspeed_lab.own.library import Library
from llmspeed_lab.own.options import NO_OPTIONS, Macros, Options
from llmspeed_lab.own.tensor_functions import TensorFunction, tensor_functions

Member = Launcher | TensorFunction | BareKernel

_INSTANCE = re.compile(r"\s*(?P<name>[\w:]+)\s*(?P<arguments><[^\n;{}#]*>)\s*")


class Module:
    """The result of `compile_kernel`.

    Each kernel, `extern "C"` host function and function of tensors is an attribute. An index gives
    the same, and also a kernel's template with its arguments: `module["tiled<32>"]`.
    """

    def __init__(
        self, text: str, *, checked: bool, target: Target, options: Options = NO_OPTIONS
    ) -> None:
        self.source = save_source(text, *options.include)
        self._contents = contents = Contents(self.source, options)
        hosts, kernels = contents.launchers, contents.plain_kernels
        uses_torch = torch_sources.uses_torch(contents)
        if not (hosts or contents.kernels or uses_torch):
            raise InputError(
                "source has nothing for Python to call: it needs a __global__ kernel, an "
                'extern "C" host function or a function of torch::Tensor'
            )

        launchers = [f"::{name}" for name in hosts] + [_launcher_of(name) for name in kernels]
        launchers += [torch_sources.LAUNCHER] * uses_torch
        self._library = library = Library(contents, launchers, checked=checked, target=target)
        self._instances: dict[str, BareKernel] = {}
        self._members: dict[str, Member] = {}
        for number, (name, function) in enumerate([*hosts.items(), *kernels.items()]):
            kind = BareKernel if function.is_kernel else Launcher
            self._members[name] = kind(library, number, name, function)
        if uses_torch:
            self._members |= tensor_functions(library, len(launchers) - 1)
        for name, member in self._attributes().items():
            vars(self).setdefault(name, member)

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str):
            raise InputError(f'a module\'s index is a name, as in "tiled<32>", but got {name!r}')
        if member := self._members.get(name) or self._attributes().get(name):
            return member
        if name not in self._instances:
            try:
                self._instances[name] = self._instantiate(name)
            except BuildError as error:
                if f": {WRAPPER_NAME}:" in str(error):  # the fault is in the index, not the source
                    reason = str(error).partition("error: ")[2].partition("\n")[0]
                    raise InputError(f"{name} does not fit the template: {reason}") from None
                raise
        return self._instances[name]

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(self._why_not(name) if "_members" in vars(self) else name)

    def __dir__(self) -> list[str]:
        return ["source", *self._attributes()]

    def __repr__(self) -> str:
        """Its functions, or if it has none, its kernels."""
        members, templates = self._members.values(), self._contents.kernel_templates
        lines = [repr(each) for each in members if not isinstance(each, BareKernel)]
        lines = lines or [*map(repr, members), *(f'["{n}<...>"][grid, block]' for n in templates)]
        gap = "\n  " if len(lines) > 1 else " "
        return f"<CUDA module:{''.join(gap + line for line in lines)}>"

    def _kernel(self, target: Target) -> Kernel:
        return self._library.kernel_for(target)

    @property
    def _options(self) -> Options:
        return self._contents.options

    def _redefined(self, defines: Macros) -> "Module":
        """The same source, built with these macros over its own."""
        options = Options.checked({**dict(self._options.defines), **defines}, self._options.include)
        text, own = self.source.read_text(encoding="utf-8"), self._library
        return Module(text, checked=own.checked, target=own.target, options=options)

    def _attributes(self) -> dict[str, Member]:
        """A member of a namespace goes without it, unless another has that name too."""
        short = [name.rpartition("::")[2] for name in self._members]
        return {
            own: member
            for own, (name, member) in zip(short, self._members.items(), strict=True)
            if own == name or short.count(own) == 1
        }

    def _why_not(self, name: str) -> str:
        for known, functions in self._contents.kernels.items():
            if name not in (known, functions[0].name):
                continue
            if template := self._contents.kernel_templates.get(known):
                names = ", ".join(each.name or "..." for each in template.template or ())
                return f'{name} is a template: give its arguments, as in module["{known}<{names}>"]'
            if len(functions) > 1:
                return f"{name} is overloaded: give each kernel a name of its own"
        known = ", ".join([*self._members, *self._contents.kernel_templates])
        return f"no launcher or kernel {name!r}; the source has {known}"

    def _instantiate(self, spelt: str) -> BareKernel:
        found, templates = _INSTANCE.fullmatch(spelt), self._contents.kernel_templates
        wanted = found["name"] if found else spelt
        name = next((n for n in templates if wanted in (n, templates[n].name)), None)
        if found is None or name is None:
            is_plain = found and wanted in self._members
            raise InputError(f"{wanted} is no template" if is_plain else self._why_not(wanted))

        launcher, own = _launcher_of(name + found["arguments"]), self._library
        if not self._contents.has_device_variables:  # so it shares nothing with the others
            library = Library(self._contents, [launcher], checked=own.checked, target=own.target)
            return BareKernel(library, 0, spelt, templates[name])
        if own.has_run:
            raise InputError(
                f"{spelt} needs a new build, which would lose what the source's __device__ and "
                f'__constant__ variables hold: name module["{spelt}"] before the first call'
            )
        return BareKernel(own, own.add(launcher), spelt, templates[name])


def _launcher_of(kernel: str) -> str:
    return f"lab::Bare<(::{kernel})>::start"
