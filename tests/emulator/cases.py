"""Runs many instructions and intrinsics in one kernel.

On an H100, `python -m tests.emulator.cases` captures the digests that the emulator is held to.
"""

import hashlib
import json
import math
import re
from functools import cache

import torch

import llmspeed_lab as lab
from tests.emulator import intrinsic_cases, ptx_cases
from tests.instructions import scrambled
from tests.support import ROOT

FIXTURE = ROOT / "tests" / "fixtures" / "cases.json"
THREADS = 512
GROUPS = {
    "arithmetic in PTX": ptx_cases.ARITHMETIC,
    "memory in PTX": ptx_cases.MEMORY,
    "intrinsics": intrinsic_cases.ARITHMETIC,
    "memory by intrinsics": intrinsic_cases.MEMORY,
}
OUTPUT_TYPES = {"R": "uint32_t", "L": "uint64_t", "H": "uint16_t", "F": "float", "D": "double"}
KERNEL = """
__global__ void {attributes} run_cases(const uint64_t* longs, const double* doubles,
                                       uint32_t* scratch, uint64_t* out) {{
  LOAD_INPUTS
  {body}
}}

extern "C" void run(const void* longs, const void* doubles, void* scratch, void* out) {{
  run_cases<<<BLOCKS, BLOCK>>>((uint64_t*)longs, (double*)doubles, (uint32_t*)scratch,
                               (uint64_t*)out);
}}
"""


def as_cpp(case):
    """Statements that leave the case's result in `word`.

    A case that ends with a semicolon is PTX. There `$R0` is an output and `$r0` an input, with the
    constraint "r" and so on, and `$r(expression)` is an input too. Any other is an expression.
    """
    if not case.endswith(";"):
        return f"uint64_t word = bits({case});"
    operand = r"\$([A-Z]\d?|[a-z](?:\w+|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)))"
    names = sorted({*re.findall(operand, case)})
    text = re.sub(operand, lambda each: f"%{names.index(each[1])}", case)
    text = re.sub(r"%(?=[a-z])", "%%", text)
    outputs = [name for name in names if name[0].isupper()]
    given = [(name[0], name[1:] if "(" in name else f"({name})") for name in names[len(outputs) :]]
    return (
        "".join(f"{OUTPUT_TYPES[name[0]]} {name} = {i}; " for i, name in enumerate(outputs))
        + f'asm volatile("{{ .reg .pred p, q; .reg .b32 t<4>; {text} }}" : '
        + ", ".join(f'"+{name[0].lower()}"({name})' for name in outputs)
        + " : "
        + ", ".join(f'"{constraint}"{expression}' for constraint, expression in given)
        + ' : "memory"); uint64_t word = 0;'
        + "".join(f" word = fold(word, bits({name}));" for name in outputs)
    )


def source_of(cases, with_memory):
    step = "{{ {0} out[{1} * THREADS + thread] = word; }}"
    if with_memory:
        step = step.replace("{0}", "fill_slots(shared, global); {0}")
        step = step.replace("= word;", "= fold_slots(word, shared, global);")
    lines = ["DECLARE_MEMORY" * with_memory]
    lines += (step.format(as_cpp(case), number) for number, case in enumerate(cases))
    attributes = "__cluster_dims__(2)" * with_memory
    prelude = f'#include "{ROOT / "tests" / "kernels" / "cases.cuh"}"\n'
    return prelude + KERNEL.format(attributes=attributes, body="\n  ".join(lines))


def inputs():
    edges = [0, 1, -1, 2, 31, 32, 127, 128, 255, 0x8000, 0x807F80FF, 2**31 - 1, 2**31, 2**53 + 1]
    mixed = (scrambled(THREADS, 999983) * 0x2545F4914F6CDD1D) >> scrambled(THREADS, 50)
    longs = torch.cat([torch.tensor([*edges, 2**63 - 1, -(2**63)]), mixed])[:THREADS]
    edges = [0, -0.0, 1, -1.5, 2.5, 1 + 2**-11, 1 + 2**-8, 464, 65520, 3e9, -1e19, 1e-40, 2**-25]
    fractions = (scrambled(THREADS, 999983) - 500000).double() / 499979
    mixed = fractions * 2.0 ** (scrambled(THREADS, 37) - 18).double()
    edges = torch.tensor([*edges, math.inf, -math.inf, math.nan], dtype=torch.float64)
    return longs, torch.cat([edges, mixed])[:THREADS]


def run_cases(cases, device, *, with_memory=False):
    """A row for each case, and a column for each thread."""
    scratch = torch.zeros(4 * THREADS, dtype=torch.int32, device=device)
    out = torch.zeros(len(cases), THREADS, dtype=torch.int64, device=device)
    module = lab.compile_kernel(source_of(cases, with_memory))
    module.run(*(each.to(device) for each in inputs()), scratch, out)
    return out.cpu()


@cache
def outputs_of(group, device):
    rows = run_cases(GROUPS[group], device, with_memory="memory" in group)
    return dict(zip(GROUPS[group], rows, strict=True))


def digest(words):
    return hashlib.sha256(words.numpy().tobytes()).hexdigest()[:12]


def captured():
    return json.loads(FIXTURE.read_text())


if __name__ == "__main__":
    fixture = {"captured on": torch.cuda.get_device_name()}
    for name in GROUPS:
        fixture |= {case: digest(words) for case, words in outputs_of(name, "cuda").items()}
    FIXTURE.write_text(json.dumps(fixture, indent=0) + "\n")
