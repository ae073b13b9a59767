"""Before its wait, a dependent launch finds the kernels before it still running."""

import functools

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.jit.kernel import synchronize
from llmspeed_lab.jit.target import STANDARD_EMULATOR
from llmspeed_lab.own.module import Module
from tests.support import normal

SOURCE = """
enum Step { END, WAIT, ONE_WAITS, TRIGGER, READ, WRITE, ADD };

__global__ void kernel(int* x, int steps) {
  for (int value = 0; steps; steps /= 8) {
    const int step = steps % 8;
    if (step == WAIT || (step == ONE_WAITS && threadIdx.x == 0)) cudaGridDependencySynchronize();
    if (step == ONE_WAITS) __syncthreads();
    if (step == TRIGGER) cudaTriggerProgrammaticLaunchCompletion();
    if (step == READ) value = x[threadIdx.x];  // LIBRARY reads
    if (step == WRITE) x[threadIdx.x] = value + 1;  // LIBRARY writes
    if (step == ADD) atomicAdd(x + threadIdx.x, 1);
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
UNCHECKED = [(False, False), (False, True), (True, False)]  # one launch, or both
STEPS = ["wait", "one_waits", "trigger", "read", "write", "add"]


@functools.cache
def library(name, checked=True):
    source = SOURCE.replace("LIBRARY", name if checked else "unchecked")
    return Module(source, checked=checked, target=STANDARD_EMULATOR)


def coded(steps):
    return sum((1 + STEPS.index(step)) * 8**place for place, step in enumerate(steps.split()))


def run_in_turn(first, *dependents, checked=(True, True)):
    x = torch.zeros(64, dtype=torch.int32)
    library("first", checked[0]).run(x, coded(first), False)
    for steps in dependents:
        library("second", checked[1]).run(x, coded(steps), True)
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


@pytest.mark.parametrize("checked", UNCHECKED)
@pytest.mark.parametrize(
    "kernels",
    [
        ["write", "read wait write"],
        ["trigger write", "read write"],
        ["write", "trigger wait", "read wait write"],
        ["write", "", "read wait write"],
    ],
)
def test_unchecked_a_missing_wait_reads_the_old_memory(kernels, checked):
    assert run_in_turn(*kernels, checked=checked).eq(1).all()  # 2, had it waited


def test_a_store_before_the_wait_is_lost_to_the_earlier_kernels():
    x, run = torch.full((64,), 5, dtype=torch.int32), library("first", False).run
    run(x, coded("read write"), False)
    assert x.eq(6).all()
    run(x, coded("write"), True)
    assert x.eq(6).all()


def test_a_stage_without_its_wait_misses_the_result_of_the_stage_before():
    stage = lab.stage("rows/rms_norm")
    text = stage.source.read_text()
    hasty = lab.compile_kernel(text.replace("wait_for_inputs();", ""), like=stage, checked=False)
    x, gain = normal(8, 64), normal(64, seed=1)
    expected = stage(stage(x, gain), gain)
    torch.full_like(x, 7)  # so that memory which is used again does not hold the right values
    assert not torch.equal(hasty(stage(x, gain), gain), expected)


def test_what_pytorch_has_written_since_is_not_taken_back():
    x, run = torch.zeros(64, dtype=torch.int32), library("first", False).run
    run(x, coded("write"), False)
    run(x.fill_(5), coded("read wait write"), True)
    assert x.eq(6).all()


@pytest.mark.parametrize("checked", [True, False])
def test_after_python_has_synchronised(checked):
    x = run_in_turn("write", checked=(checked, checked))
    synchronize(x.device)
    library("second", checked).run(x, coded("read wait write"), True)
    assert x.eq(2).all()


@pytest.mark.parametrize("checked", [(True, True), *UNCHECKED])
@pytest.mark.parametrize(
    ("kernels", "result"),
    [
        (["trigger add", "add wait add"], 3),
        (["write", "one_waits trigger", "read wait write"], 2),
        (["trigger write", "wait read write"], 2),
        (["trigger write", "one_waits read write"], 2),
        (["trigger read", "read wait write"], 1),
        (["read", "write"], 1),  # it has ended, so it has done its reading
        (["write", "wait trigger", "read wait write"], 2),
        (["write", "wait", "read wait write"], 2),
    ],
)
def test_what_is_safe_before_the_wait(kernels, result, checked):
    assert run_in_turn(*kernels, checked=checked).eq(result).all()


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


@pytest.mark.parametrize("checked", [True, False])
def test_a_new_tensor_at_an_old_address_has_no_past(checked):
    memory = bytearray(256)
    library("first", checked).run(
        torch.frombuffer(memory, dtype=torch.int32), coded("write"), False
    )
    x = torch.frombuffer(memory, dtype=torch.int32)
    library("second", checked).run(x, coded("read wait write"), True)
    assert x.eq(2).all()
