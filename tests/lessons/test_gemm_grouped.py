"""Lesson 32: what its pictures show, and the answers to its exercise."""

from collections import Counter

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.emulator.tracing import log_events
from llmspeed_lab.families.gemm.eight_bit.case import GroupedCase
from llmspeed_lab.lessons.gemm_grouped import NAME, pictures, traces
from llmspeed_lab.lessons.gemm_grouped.pictures import IDLE
from llmspeed_lab.lessons.gemm_grouped.traces import SIDE, TILE, Step, Task, tasks_of
from tests.lessons.support import refusing


@pytest.mark.parametrize("tokens", [1, 1024])
def test_each_token_visits_eight_different_experts(tokens):
    sizes = pictures.routed(tokens)
    assert sum(sizes) == 8 * tokens
    assert max(sizes) <= tokens


def test_a_launch_is_rounded_up_to_whole_waves():
    sizes = [1, 0, 65, 384]
    looped, grouped = (pictures.waves_of(sizes, one_launch=one) for one in (False, True))
    assert (looped != IDLE).sum(1).tolist() == [24, 48, 132, 12]
    assert (grouped != IDLE).sum(1).tolist() == [132, 84]
    for waves in (looped, grouped):
        assert Counter(waves[waves != IDLE].tolist()) == {0: 24, 2: 48, 3: 144}


def test_grouping_gains_little_once_the_experts_are_large():
    def gain(tokens):
        sizes = pictures.routed(tokens)
        looped, grouped = (pictures.waves_of(sizes, one_launch=one) for one in (False, True))
        return len(looped) / len(grouped)

    assert gain(1024) > 3
    assert 1 < gain(16384) < 1.25


@pytest.mark.parametrize("sizes", [pictures.ROW_SIZES, (0, 1, 64, 0, 65, 0)])
def test_every_element_is_stored_once_and_by_its_own_expert(sizes):
    experts = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    stores = torch.zeros(sum(sizes), SIDE)
    for task in tasks_of(sizes, along_k=False):
        rows = slice(task.row, min(task.row + TILE, task.end_row))
        stores[rows, task.col : task.col + TILE] += 1
        assert task.a_row == task.row
        assert (experts[rows] * SIDE + task.col).unique().tolist() == [task.b_row]
    assert (stores == 1).all()


def test_the_tiles_that_the_lesson_names():
    rows, depths = pictures.ROW_SIZES, pictures.DEPTH_SIZES
    tasks = tasks_of(rows, along_k=False)
    assert tasks[13] == Task(342, 320, first_step=0, steps=1, row=342, col=64, end_row=380)
    assert (tasks[16].row, tasks[16].col) == (380, 64)
    stretches = [(task.first_step, task.steps) for task in tasks_of(depths, along_k=True)]
    assert stretches == [(0, 2)] * 4 + [(2, 0)] * 4 + [(2, 3)] * 4 + [(5, 1)] * 4


def test_the_probe_has_as_many_steps_as_the_kernel_loads():
    inputs = GroupedCase(pictures.DEPTH_SIZES, SIDE, SIDE, along_k=True).make_inputs("cpu")
    tuning = dict(block_m=TILE, block_n=TILE, stages=traces.SLOTS, multicast=1)
    events = log_events(lab.stage("gemm/grouped"), *inputs, **tuning)
    steps = sum(task.steps for task in tasks_of(pictures.DEPTH_SIZES, along_k=True))
    assert sum(event.kind == "load" for event in events) == 2 * steps


def test_a_block_loads_every_column_in_order_and_each_slot_in_turn():
    steps = traces.steps_of_first_block(pictures.SMALL_GROUPS)
    assert [step.column for step in steps] == list(range(0, 1536, 128))
    assert [step.group for step in steps] == [0, 1, 1, 2, 3, 4, 4, 4, 5, 6, 6, 7]
    starts = [step.flight[0] for step in steps]
    assert starts == sorted(starts)
    for step, next_in_slot in zip(steps, steps[traces.SLOTS :], strict=False):
        assert step.flight[1] < next_in_slot.flight[0]


def test_a_load_is_exposed_from_the_next_groups_first_load_until_it_lands():
    flights = [(0, (0, 10)), (0, (5, 30)), (1, (20, 35)), (1, (25, 50)), (2, (40, 60))]
    steps = [Step(group, 0, flight) for group, flight in flights]
    assert traces.rewrites_of(steps) == [0, 20, 40]
    assert traces.exposures_of(steps) == {1: (20, 30), 3: (40, 50)}


def test_smaller_groups_expose_more_loads():
    timelines = (traces.steps_of_first_block(pictures.merged(groups)) for groups in (2, 4, 8))
    few, more, most = (len(traces.exposures_of(steps)) for steps in timelines)
    assert 0 < few < more < most


SIZE = "min(max(p.sizes[expert], 0), p.m - start)"
DOT = """__device__ float dot(const Params& p, int row, int w_row) {
  float sum = 0;
  for (int i = 0; i < p.k; ++i) {
    sum += __half2float(p.tokens[row * p.k + i]) * __half2float(p.weights[w_row * p.k + i]);
  }
  return sum;
}"""

WRONG = {
    r"values are wrong. The first is out\[64, 0\]": [("expert * p.n + col", "col")],
    "global-memory race": [(".end_row = start + size", ".end_row = p.m")],
    "never written": [("ceil_div(size, SIDE)", "size / SIDE")],
    "take 4 tiles, and the budget is 2": [("ceil_div(size, SIDE)", "(size / SIDE + 1)")],
    "-7.*global-memory race": [(SIZE, "min(p.sizes[expert], p.m - start)")],
    "2147483647.*out-of-bounds": [(SIZE, "min(max(p.sizes[expert], 0), p.m)")],
    "cudaMemcpy may not take them elsewhere": [
        ("Params p = {", "int first; cudaMemcpy(&first, sizes, 4, cudaMemcpyDefault); Params p = {")
    ],
    "its tiles cannot be counted": [
        ("float* out; ", "const half *tokens, *weights; float* out; "),
        (".sizes = sizes,", ".sizes = sizes, .tokens = a, .weights = w,"),
        ("depth < p.k", "depth < 0"),
        ("= sums[i / 4].at[i % 4];", "= dot(p, row, task.w_row + col - task.col);"),
        ("__global__", f"{DOT} __global__"),
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)
