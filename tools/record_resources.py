"""Records the compiler's figures for readers who have no nvcc. It takes nvcc, but no GPU."""

import ast
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import llmspeed_lab as lab
from llmspeed_lab.core.registry import cuda_stages
from llmspeed_lab.jit.target import EMULATED_ARCH
from llmspeed_lab.jit.toolkit_choice import toolkit_to_compile
from llmspeed_lab.measure.resources import RECORD, report_for, write_record
from llmspeed_lab.own.module import Module
from llmspeed_lab.own.options import parse_defines

LESSON = Path(__file__).resolve().parents[1] / "notebooks" / "50_launch_limits.ipynb"
SWEEP_LESSON = LESSON.with_name("52_your_own_kernel.ipynb")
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


def swept_modules() -> list[Module]:
    """The variants of lesson 52's sweep, each called once."""
    cells = json.loads(SWEEP_LESSON.read_text(encoding="utf-8"))["cells"]
    lines = {cell["id"]: cell["source"] for cell in cells}
    magic, *code = lines["forward"]
    usual = parse_defines(re.findall(r"-D (\S+)", magic))
    settings = ast.literal_eval(lines["sweep"][0].removeprefix("settings = "))
    modules = [lab.compile_kernel("".join(code), defines=usual | each) for each in settings]
    for module in modules:
        module.run(torch.zeros(1, 8), torch.zeros(1, dtype=torch.int64), torch.empty(1), 1, 8)
    return modules


def main() -> None:
    try:
        for arch in ARCHS:
            toolkit_to_compile(arch)
    except lab.BuildError as error:
        print(f"{RECORD.name} is left as it is: {error}")
        return
    module = lesson_module()
    pairs = [(each, arch) for arch in ARCHS for each in (*cuda_stages(arch), module)]
    pairs += [(each, EMULATED_ARCH) for each in swept_modules()]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        write_record(list(pool.map(lambda pair: report_for(*pair), pairs)), RECORD)


if __name__ == "__main__":
    main()
