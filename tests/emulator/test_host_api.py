"""CUDA's runtime and libraries, from a whole program. On a GPU they give the same."""

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.jit.target import target_for
from llmspeed_lab.own.contents import Contents
from llmspeed_lab.own.options import NO_OPTIONS
from llmspeed_lab.own.programs import run_program
from tests.support import ROOT

pytestmark = pytest.mark.slow

PRINTED = {
    "streams": "1 3 5 7 9 11 13 15\n2 calls\n",
    "events": "1\n",
    "graphs": "0 5 5\n15 1 5\n",
    "pitched": "2 0 5 0\n",
    "device": "32 49152 1 1\ncudaErrorMemoryAllocation: out of memory\n",
    "blas": "14 32 32 77 7 7\n58 88 32 175 135 7\n5 11 17\n26 51 128\n",
    "blas_with_epilogue": "0 15 2 21\n",
    "random_numbers": "0.5 1.0\n",
    "complex_numbers": "0 -25 5\n",
    "host_cpp": "caught, in order\n",
}
FAULTS = {
    "reads_too_early": "synchronise first: .* still be writing the managed memory",
    "writes_too_early": "synchronise first: .* still be reading the pinned memory",
    "copies_the_wrong_way": "does not even start in device memory",
    "frees_the_wrong_way": "cudaFree was given memory that is not cudaMalloc's",
    "never_records": "an event that was never recorded",
    "never_creates": "an event is used that was never created",
    "overruns_in_blas": "cuBLAS was given a 4 x 1 operand",
}


@pytest.fixture(scope="module")
def run():
    contents = Contents(ROOT / "tests" / "kernels" / "host_api.cu", NO_OPTIONS)
    return lambda choice, device="cpu": run_program(
        contents, [choice], target_for(torch.device(device))
    )


@pytest.mark.parametrize("choice", PRINTED)
def test_what_a_program_prints(run, choice, device, capfd):
    assert run(choice, device).status == 0
    assert capfd.readouterr().out == PRINTED[choice]


def test_an_events_time_says_once_that_it_is_no_gpus(run, capfd):
    run("events")
    assert capfd.readouterr().err.count("nothing of a GPU's speed") == 1


@pytest.mark.parametrize("choice", FAULTS)
def test_a_mistake_is_reported_at_its_line(run, choice):
    with pytest.raises(lab.KernelError, match=rf"(?s){FAULTS[choice]}.*// {choice}$"):
        run(choice)


def test_a_kernel_cannot_read_the_hosts_memory(run):
    with pytest.raises(lab.KernelError, match="out-of-bounds 4-byte read from global memory"):
        run("passes_host_memory")
