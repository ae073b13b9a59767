"""A table of what each kernel of a stage or module needs, and whether that fits."""

import html

from llmspeed_lab.core.registry import cuda_stage
from llmspeed_lab.core.stage import Stage
from llmspeed_lab.errors import InputError
from llmspeed_lab.jit.resources import Usage
from llmspeed_lab.jit.target import HOPPER, default_device, parse_arch, target_for
from llmspeed_lab.measure.resources import NoCompilerError, report_for
from llmspeed_lab.own.module import Module
from llmspeed_lab.widgets.page import Page, small_print, table
from llmspeed_lab.widgets.topic import StageLike

_HEADINGS = (
    "Kernel",
    "Limited by",
    "Registers",
    "Spilled bytes",
    "Stack bytes",
    "Static shared",
    "Dynamic shared",
    "Threads",
    "Largest block",
    "Blocks per SM",
    "Occupancy",
)


def resources(program: StageLike | Module, arch: str | int | None = None) -> Page:
    """Registers, spills, shared memory and occupancy on `arch`, or else on this machine's GPU.

    A stage is shown as tuned for a large FP16 problem, and a module from `compile_kernel` as its
    launchers were last called. It needs no GPU. Without nvcc, the figures are the recorded ones.
    """
    if not isinstance(program, str | Stage | Module):
        raise InputError(
            f"program is a {type(program).__name__}, but must be a stage, its name, or a result "
            "of lab.compile_kernel (as from `%%cuda NAME`)"
        )
    topic = program if isinstance(program, Module) else cuda_stage(program)
    if arch is None:
        hopper_only = isinstance(topic, Stage) and topic.hopper_only
        arch = HOPPER if hopper_only else target_for(default_device()).arch
    number = parse_arch(arch)
    title = f"Resources of {'your kernel' if isinstance(topic, Module) else topic.name}"
    try:
        report = report_for(topic, number)
    except NoCompilerError as error:
        return Page(title, f"<p>{html.escape(str(error))}</p>")

    rows = [_cells(usage, number) for usage in report.usages]
    refusals = [
        f"<p><b>{html.escape(usage.resources.function)} cannot launch:</b> {html.escape(why)}.</p>"
        for usage in report.usages
        if usage.threads is not None and (why := usage.why_not(number))
    ]
    note = f"For sm_{number}. Registers, spills and stack are per thread, shared bytes per block. "
    if any(usage.threads is None for usage in report.usages):
        note += "A kernel's block is known once its launcher has been called, on any device. "
    markup = table(_HEADINGS, rows, text_columns=2) + "".join(refusals)
    return Page(title, markup + small_print(note + report.provenance))


def _cells(usage: Usage, arch: int) -> list[str]:
    needs, check = usage.resources, usage.check(arch)
    numbers = (needs.registers, needs.spilled_bytes, needs.stack_bytes, needs.static_shared_bytes)
    compiled, largest = [f"{number:,}" for number in numbers], f"{check.max_threads:,}"
    if usage.threads is None:
        return [needs.function, "not launched", *compiled, "", "", largest, "", ""]
    launch = [f"{usage.dynamic_shared_bytes:,}", f"{usage.threads:,}", largest]
    if usage.why_not(arch):
        return [needs.function, "cannot launch", *compiled, *launch, "0", "0%"]
    resident = [str(check.blocks), f"{check.occupancy:.0%}"]
    return [needs.function, ", ".join(check.limited_by), *compiled, *launch, *resident]
