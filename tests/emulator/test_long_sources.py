"""Reading a source takes time in proportion to its length, whatever is in it."""

import time
from contextlib import suppress

import pytest

from llmspeed_lab.emulator.frontend.rewrite import Options, to_cpp
from llmspeed_lab.emulator.frontend.unit import Refusal
from llmspeed_lab.jit.sources import with_full_paths
from llmspeed_lab.own.files import MAX_SOURCE_CHARACTERS

# What a text starts with, and then what it repeats: one run after the other.
TEXTS = {
    "open comments": ("", "/* "),
    "open strings": ('"', '\\"'),
    "open launches": ("", "k<<<"),
    "open templates": ("", "k<a<b> "),
    "qualifiers": ("", "static "),
    "a long name": ("__device__ ", "x"),
    "a long gap": ("__device__ operator", " "),
    "operators": ("__device__ ", "operator+ "),
    "device words": ("", "__device__ "),
    "device words of one function": ("", "__device__ ", "f", "(){}"),
    "nested functions": ("", "__device__ int f(){", "}"),
    "shared variables": ("{", "__shared__ int x;{"),
    "nested brackets": ("{__shared__ int x", "(", ")"),
    "many declarators": ("{__shared__ int ", "x", ",y"),
    "alignments": ("{__shared__ ", "alignas(("),
    "namespaces": ("", "namespace ", "__shared__ int x;"),
    "lambdas": ("void f() { __shared__ int x;", "[] { x;", "}"),
    "assembly": ("void f() {", 'asm("");'),
    "kernels' names": ("", "a::", "k<<<1, 1>>>();"),
    "includes": ("", "#include <"),
    "extern blocks": ("", 'extern "C" {'),
}


@pytest.mark.parametrize("kind", TEXTS)
def test_the_longest_source_is_read_quickly(kind):
    start, *runs = TEXTS[kind]
    text = start + "".join(run * (MAX_SOURCE_CHARACTERS // len(runs) // len(run)) for run in runs)
    before = time.process_time()
    with_full_paths(text, [])
    with suppress(Refusal):
        to_cpp(f'# 1 "long.cu"\n{text}', Options(arch=90))
    assert time.process_time() - before < 5
