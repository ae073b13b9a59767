"""Whatever a reader's kernel does on the emulator, it is explained, and the process lives on."""

import signal

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.jit.target import STANDARD_EMULATOR
from llmspeed_lab.own.module import Module
from tests.support import fork_python, output_of

TEMPLATE = """#include <cuda_pipeline.h>
{before}
__global__ void kernel(float* x, int zero) {{
  __shared__ float tile[2][32]; const int t = threadIdx.x;
  {body}
}}
extern "C" void run(float* x, int zero) {{ {host} }}
"""
LAUNCH = "kernel<<<2, 64>>>(x, zero);"


def compile_for_emulator(body="", before="", host=LAUNCH):
    source = TEMPLATE.format(before=before, body=body, host=host)
    return Module(source, checked=True, target=STANDARD_EMULATOR)


IN_THE_KERNEL = {
    "x[t + 1] = 0;": r"out-of-bounds 4-byte write to global memory .* thread \(63, 0, 0\)",
    "x[t] = *(float*)(size_t)zero;": "out-of-bounds 4-byte read",
    "tile[0][t] = 0;": r"out-of-bounds array index 32 .* thread \(32, 0, 0\)",
    "float mine[4] = {}; x[t] = mine[t];": "out-of-bounds array index 4",
    "*(float2*)(x + 1) = make_float2(0, 0);": "misaligned 8-byte write",
    "tile[0][0] = t;": "race: thread 0 writes",
    "if (!t) tile[0][0] = 0; __syncthreads(); atomicAdd(tile[0], 1); x[t] = tile[0][0];": "race",
    "x[t] = tile[1][0];": "read before anything was written",
    "atomicAdd(tile[0], 1);": "read before anything was written",
    "if (t < 32) __syncthreads(); else __syncthreads();": "divergent barrier",
    "if (t < 40) __syncthreads(); x[t] = 0; __syncthreads();": "divergent barrier",
    "if (t < 40) __syncthreads();": r"divergent barrier: thread \(40, 0, 0\) has ended",
    "if (t < 8) return; __syncthreads();": r"divergent barrier: thread \(0, 0, 0\) has ended",
    "if (t % 2) __syncwarp(); __syncthreads();": "deadlock",
    "x[t] = __shfl_sync(0xffff, 1, 0);": "mask leaves it out",
    "if (!t) { __pipeline_memcpy_async(tile, x, 4); x[1] = tile[0][0]; }": "not been waited for",
    "while (zero == 0) {}": "endless loop",
    "for (;;) { x[t] += 1; __syncthreads(); }": "endless loop",
    "x[t] = t / zero;": "division by zero",
    "assert(t < 5);": r"assertion `t < 5` failed .* thread \(5, 0, 0\)",
    "__trap();": "__trap",
}


@pytest.mark.parametrize("body", IN_THE_KERNEL)
def test_a_bug_comes_with_its_line_and_thread(body):
    with pytest.raises(lab.KernelError, match=IN_THE_KERNEL[body]) as caught:
        compile_for_emulator(body).run(torch.zeros(64), 0)
    assert "in thread (" in str(caught.value)
    assert f"\n  your_kernel.cu:5: {body}" in str(caught.value)
    compile_for_emulator("x[t] = 1;").run(x := torch.zeros(64), 0)
    assert x.eq(1).all()


IN_THE_LAUNCHER = {
    "kernel<<<1, 1025>>>(x, zero);": "a block of",
    "kernel<<<zero, 64>>>(x, zero);": "a grid of",
    "kernel<<<dim3(1, 70000), 1>>>(x, zero);": "a grid of",
    "kernel<<<1 << 30, 1024>>>(x, zero);": "limit is 2\\^28",
    "kernel<<<1, 1, 50000>>>(x, zero);": "50000 bytes of dynamic shared memory",
    "x[0] = 1;": "host code touches device memory",
    "cudaMemset(x, 0, 1000);": "out of bounds",
    "cudaFree(x);": "not cudaMalloc's",
    "while (zero == 0) {}": "endless loop",
    "*(int*)(size_t)zero = 1;": "a crash",
    "abort();": "abort",
}


@pytest.mark.parametrize("host", IN_THE_LAUNCHER)
def test_a_bug_in_host_code_comes_with_its_line(host):
    with pytest.raises(lab.KernelError, match=IN_THE_LAUNCHER[host]) as caught:
        compile_for_emulator(host=host).run(torch.zeros(64), 0)
    assert "your_kernel.cu:7" in str(caught.value)


@pytest.mark.parametrize(
    ("before", "body"),
    [
        ("__device__ int down(int n) { return 1 + down(n + 1); }", "x[t] = down(zero);"),
        ("", "float huge[1 << 20]; huge[t] = 1; x[t] = huge[t];"),
    ],
)
def test_running_out_of_stack(before, body):
    with pytest.raises(lab.KernelError, match="endless recursion, or local arrays"):
        compile_for_emulator(body, before).run(torch.zeros(64), 0)


@pytest.mark.parametrize(
    ("before", "body", "name"),
    [
        ("#include <cub/cub.cuh>", "", "CUB"),
        ("", "x[t] = __viaddmax_s32(t, 1, 2);", "__viaddmax_s32"),
        ("", "x[t] = tex1Dfetch<float>(0, t);", "textures"),
    ],
)
def test_a_missing_construct_is_named(before, body, name):
    with pytest.raises(lab.BuildError, match=f"your_kernel.cu:[25]: .*the emulator lacks {name}"):
        compile_for_emulator(body, before)


@pytest.mark.slow
@pytest.mark.parametrize("checked", [True, False])
def test_the_interrupt_button_works(checked):
    body = "for (int i = zero; i < 20000; ++i) x[t] += 1;"
    source = TEMPLATE.format(before="", body=body, host="kernel<<<1 << 20, 64>>>(x, zero);")
    code = f"""
import signal, threading, torch, llmspeed_lab as lab
signal.signal(signal.SIGINT, signal.default_int_handler)
run, x = lab.compile_kernel({source!r}, checked={checked}).run, torch.zeros(64)
def announce():
    while not x.any():
        pass
    print("running", flush=True)
threading.Thread(target=announce).start()
try:
    run(x, 0)
except KeyboardInterrupt:
    print("interrupted", lab.gemm(torch.ones(1, 2), torch.ones(2, 1)).item())
"""
    process = fork_python(code)
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    assert output_of(process) == "interrupted 2.0"
