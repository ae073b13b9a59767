"""`compile_kernel`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from llmspeed_lab.core import registry
from llmspeed_lab.core.stage import CudaStage, Edit, Stage
from llmspeed_lab.errors import InputError
from llmspeed_lab.jit.recipes import Dependencies
from llmspeed_lab.jit.sources import read_source, with_full_paths
from llmspeed_lab.jit.target import STANDARD_EMULATOR, Target, usable_target
from llmspeed_lab.jit.variant import Origin
from llmspeed_lab.own.files import save_source
from llmspeed_lab.own.module import Module
from llmspeed_lab.own.options import Folders, Macros, Options


def compile_kernel(
    source: str | os.PathLike[str],
    *,
    like: str | Stage[Any] | None = None,
    checked: bool = True,
    defines: Macros | None = None,
    include: Folders = (),
) -> Any:
    """Compile CUDA text, or the file at a `Path`, for the GPU and the emulator.

    Returns an object with one attribute for each kernel, called as `kernel[grid, block](...)`, each
    `extern "C"` host function and each function of `torch::Tensor`. They take tensors and numbers,
    and run where the tensors are. With `like`, the source is an edited copy of that stage, and the
    result is a stage too: it is called like the original, and panels show both.

    `defines` maps macros to their values, and `include` lists the folders of headers.

    On the emulator a bad access, a race or an endless loop raises `KernelError`. `checked=False`
    is many times faster there, but a bad access can then damage the process.
    """
    if isinstance(source, os.PathLike):
        source = with_full_paths(read_source(Path(source)), [Path(source).parent])
    if not isinstance(source, str):
        raise InputError(f"source is a {type(source).__name__}, but must be CUDA text or a Path")
    options, target = Options.checked(defines, include), usable_target()
    if like is None:
        return Module(source, checked=checked, target=target, options=options)
    stage = registry.cuda_stage(like)
    return _edited(stage.edit.original if stage.edit else stage, source, options, checked, target)


def _edited(
    original: CudaStage[Any], text: str, options: Options, checked: bool, target: Target
) -> Stage[Any]:
    path = save_source(text, original.source.parent, *options.include)
    origin = Origin(readers=True, checked=checked, needs=Dependencies(options.include))
    edit = Edit(original, path, origin, options.defines)
    stage = replace(original, name=f"your {original.name}", edit=edit)
    variants = stage.variants(target) or stage.variants(STANDARD_EMULATOR)
    for name, _ in options.defines:
        if name in original.variants(variants[0].target)[0].defines:
            raise InputError(f"{name} is set by the stage, from a call's tensors or its tunables")
    variants[0].build()  # so that a compile error appears where the source is
    return stage
