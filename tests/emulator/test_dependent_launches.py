"""What a dependent launch does before its wait is checked against the kernels before it."""

import functools

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.jit.target import STANDARD_EMULATOR
from llmspeed_lab.own.module import Module

SOURCE = """
enum Step { END, WAIT, ONE_WAITS, TRIGGER, READ, WRITE };

__global__ void kernel(int* x, int steps) {
  for (int value = 0; steps; steps /= 8) {
    const int step = steps % 8;
    if (step == WAIT || (step == ONE_WAITS && threadIdx.x == 0)) cudaGridDependencySynchronize();
    if (step == ONE_WAITS) __syncthreads();
    if (step == TRIGGER) cudaTriggerProgrammaticLaunchCompletion();
    if (step == READ) value = x[threadIdx.x];  // LIBRARY reads
    if (step == WRITE) x[threadIdx.x] = value + 1;  // LIBRARY writes
  }
}

extern "C" void run(int* x, int steps, bool dependent) {
  cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = dependent;
  const cudaLaunchConfig_t configuration = {1, 64, 0, nullptr, &early, 1};
  cudaLaunchKernelEx(&configuration, kernel, x, steps);
}

extern "C" void run_twice(int* x, int first, int second, bool synchronize) {
  run(x, first, false);
  if (synchronize) cudaDeviceSynchronize();
  run(x, second, true);
}
"""
STEPS = ["wait", "one_waits", "trigger", "read", "write"]


@functools.cache
def library(name):
    return Module(SOURCE.replace("LIBRARY", name), checked=True, target=STANDARD_EMULATOR)


def coded(steps):
    return sum((1 + STEPS.index(step)) * 8**place for place, step in enumerate(steps.split()))


def run_in_turn(first, *dependents):
    x = torch.zeros(64, dtype=torch.int32)
    library("first").run(x, coded(first), False)
    for steps in dependents:
        library("second").run(x, coded(steps), True)
    return x


@pytest.mark.parametrize(
    ("kernels", "which", "earlier", "later"),
    [
        (["write", "read wait"], "the previous", "writes", "reads"),
        (["trigger write", "write"], "the previous", "writes", "writes"),
        (["trigger read", "write wait"], "the previous", "reads", "writes"),
        (["write", "trigger wait", "read wait"], "an earlier", "writes", "reads"),
        (["write", "", "read wait"], "an earlier", "writes", "reads"),
    ],
)
def test_a_missing_wait_is_reported_with_a_line_of_each_library(kernels, which, earlier, later):
    with pytest.raises(lab.KernelError, match=f"race with {which} kernel") as caught:
        run_in_turn(*kernels)
    assert f"// first {earlier}" in str(caught.value)
    assert f"// second {later}" in str(caught.value)


@pytest.mark.parametrize(
    ("kernels", "result"),
    [
        (["trigger write", "wait read write"], 2),
        (["trigger write", "one_waits read write"], 2),
        (["trigger read", "read wait write"], 1),
        (["read", "write"], 1),  # it has ended, so it has done its reading
        (["write", "wait trigger", "read wait write"], 2),
        (["write", "wait", "read wait write"], 2),
    ],
)
def test_what_is_safe_before_the_wait(kernels, result):
    assert run_in_turn(*kernels).eq(result).all()


def test_an_ordinary_launch_needs_no_wait():
    x = run_in_turn("trigger write")
    library("second").run(x, coded("read write"), False)
    assert x.eq(2).all()


def test_within_one_call_and_after_a_synchronisation():
    run_twice, x = library("first").run_twice, torch.zeros(64, dtype=torch.int32)
    run_twice(x, coded("write"), coded("read write"), True)
    assert x.eq(2).all()
    with pytest.raises(lab.KernelError, match="race with the previous kernel"):
        run_twice(x, coded("write"), coded("read write"), False)


def test_a_new_tensor_at_an_old_address_has_no_past():
    memory = bytearray(256)
    library("first").run(torch.frombuffer(memory, dtype=torch.int32), coded("write"), False)
    x = torch.frombuffer(memory, dtype=torch.int32)
    library("second").run(x, coded("read wait write"), True)
    assert x.eq(2).all()
