"""Records the compiler's figures for readers who have no nvcc. It takes nvcc, but no GPU."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import llmspeed_lab as lab
from llmspeed_lab.core.registry import cuda_stages
from llmspeed_lab.jit.toolkit_choice import toolkit_to_compile
from llmspeed_lab.measure.resources import RECORD, report_for, write_record
from llmspeed_lab.own.module import Module

LESSON = Path(__file__).resolve().parents[1] / "notebooks" / "50_launch_limits.ipynb"
LAUNCHERS = ("original", "host_check", "launch_bounds", "smaller_block")
ARCHS = (75, 80, 86, 89, 90, 100, 120)


def lesson_module() -> Module:
    """The CUDA cell of lesson 50, with its launchers called in the lesson's order."""
    cells = (cell["source"] for cell in json.loads(LESSON.read_text(encoding="utf-8"))["cells"])
    _, *code = next(lines for lines in cells if lines[0].startswith("%%cuda"))
    module = lab.compile_kernel("".join(code))
    values, out = torch.zeros(1, 32, dtype=torch.int32), torch.empty(1, 128)
    for name in LAUNCHERS:
        getattr(module, name)(values, torch.ones(1), out, *out.shape)
    return module


def main() -> None:
    try:
        for arch in ARCHS:
            toolkit_to_compile(arch)
    except lab.BuildError as error:
        print(f"{RECORD.name} is left as it is: {error}")
        return
    module = lesson_module()
    pairs = [(each, arch) for arch in ARCHS for each in (*cuda_stages(arch), module)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        write_record(list(pool.map(lambda pair: report_for(*pair), pairs)), RECORD)


if __name__ == "__main__":
    main()
