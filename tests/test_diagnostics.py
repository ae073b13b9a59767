"""What a reader is told of a helper that is not included, or of an atomic on floats."""

import re
from pathlib import Path

import pytest

import llmspeed_lab as lab
from llmspeed_lab.jit.diagnostics import HELPERS, first_error

PACKAGE = Path(lab.__file__).parent


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("*x = ceil_div(3, 2);", 'ceil_div is not declared.* #include "common/launch.cuh"'),
        ("*x = max_over_lanes<32>(*x);", '#include "attention/softmax.cuh"'),
        ("Sums sums = {};", '#include "common/fragment.cuh"'),
        ("atomicMax(x, 1.0f);", "only for integers"),
    ],
)
def test_the_complaint_says_what_to_do_and_quotes_the_line(line, complaint):
    with pytest.raises(lab.BuildError, match=f"{complaint}.*\n *{re.escape(line)}"):
        lab.compile_kernel(f"__global__ void kernel(float* x) {{\n{line}\n}}")


@pytest.mark.parametrize(
    "output",
    [
        "/k.cu:2:6: error: use of undeclared identifier 'ceil_div'",
        '/k.cu(2): error: identifier "ceil_div" is undefined',
    ],
    ids=["clang", "nvcc"],
)
def test_other_compilers_get_the_header_too(output):
    assert '#include "common/launch.cuh"' in first_error(output, [])


@pytest.mark.parametrize(("types", "explained"), [("float *, float", True), ("int *", False)])
def test_nvccs_refusal_of_an_atomic_is_explained_if_it_is_on_floats(types, explained):
    output = (
        '/k.cu(2): error: no instance of overloaded function "atomicMax" matches the argument list'
        f"\n            argument types are: ({types})\n"
    )
    assert ("only for integers" in first_error(output, [])) == explained


@pytest.mark.parametrize(
    ("kind", "fault"), [("error", "Unknown modifier '.x'"), ("fatal", "Unsupported .version 9.0")]
)
def test_a_fault_in_ptx_names_no_file_that_is_gone(kind, fault):
    output = f"ptxas /tmp/tmpxft_1-6_kernel.ptx, line 28; {kind}   : {fault}"
    assert first_error(output, []) == f"ptxas refuses the PTX: {fault}"


def test_a_name_that_is_only_suggested_gets_no_header():
    output = "/k.cu:2:6: error: 'ceil_dv' was not declared in this scope; did you mean 'ceil_div'?"
    assert first_error(output, []).endswith("did you mean 'ceil_div'?")


@pytest.mark.parametrize("header", HELPERS)
def test_each_helper_is_in_its_header_and_is_public(header):
    text = (PACKAGE / "cuda" / header).read_text()
    manual = (PACKAGE.parent / "docs" / "own-kernels.md").read_text()
    (row,) = re.findall(rf"^\| `{header}` \|.*", manual, re.MULTILINE)
    for name in HELPERS[header]:
        assert re.search(rf"\b{name} ?[({{=]", text), name
        assert f"`{name}`" in row


@pytest.mark.parametrize("offset", ["", "(.text+0x28c):"], ids=["binutils 2.40", "binutils 2.42"])
def test_the_linkers_complaint_has_only_a_line(offset):
    output = f"/usr/bin/ld: /a/kernel.cu:7:{offset} undefined reference to `elsewhere(int)'"
    assert first_error(output, []) == "kernel.cu:7: undefined reference to `elsewhere(int)'"
