"""The emulator's Hopper: its instructions against the hardware, its counts, and bugs it finds."""

import re
from collections import Counter

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.emulator.tracing import log_events
from llmspeed_lab.families.gemm.case import GemmCase
from tests import hopper_instructions
from tests.support import ROOT, checked, require_hopper, run_test_kernel

SOURCE = (ROOT / "tests" / "kernels" / "hopper_bugs.cu").read_text()
BUGS = re.findall(r"\w+", re.search(r"enum Bug \{(.*?)\}", SOURCE, re.DOTALL)[1])
# What is reported, and the comment on a line that the report names.
REPORTS = {
    "STALE_PHASE": ("deadlock.*mbarrier that is in phase 2, has 0 of 1 arrival", "WAIT"),
    "EARLY_PHASE": ("deadlock.*mbarrier that is in phase 1, has 0 of 1 arrival", "WAIT"),
    "WRONG_BARRIER": ("TMA load at .* has not been waited for", "MULTIPLY"),
    "PRODUCER_PHASE": (
        r"deadlock.*thread \(0, 0, 0\).*0 of 1 arrival.*thread \(128, 0, 0\).*0 of 128 arrivals",
        "PRODUCER_PHASE",
    ),
    "TOO_MANY_BYTES": ("deadlock.*has 1 of 1 arrival and lacks 64 bytes", "WAIT"),
    "TOO_FEW_BYTES": ("deadlock.*64 bytes more than it expects", "WAIT"),
    "MISSING_ARRIVAL": ("deadlock.*has 128 of 129 arrivals", "PRODUCER_PHASE"),
    "NO_SYNC_AFTER_INIT": ("race: thread 0 writes", "WAIT"),
    "EARLY_RELEASE": ("race: thread .* reads", "LOAD"),
    "SUMS_IN_FLIGHT": ("wgmma at .* has not been waited for, but its sums", "SUMS_IN_FLIGHT"),
    "NO_FENCE": (r"no fence_for_async\(\) between", "STORE"),
    "SOURCE_OVERWRITTEN": ("race", "STORE"),
    "STORE_NOT_AWAITED": ("before it has waited for the TMA store", "STORE"),
    "MISALIGNED_BOX": ("misaligned TMA copy", "LOAD"),
    "MAP_TOO_LARGE": ("tensor map claims more than the tensor has", "LOAD"),
    "ODD_STRIDE": ("strides must be multiples of 16 bytes", "DESCRIBE"),
    "NEIGHBOUR_ENDED": ("used after that block has ended", "NEIGHBOUR"),
    "RELAXED_ARRIVAL": ("a relaxed arrival may overtake", "RELAXED"),
    "NEIGHBOUR_RACE": (r"race: thread 0 of block \([01], 0, 0\) writes", "NEIGHBOUR"),
    "MAIL_NOT_AWAITED": ("st.async at .* has not been waited for", "MAIL"),
    "SHORT_NAMED_BARRIER": ("deadlock", "NAMED"),
    "ODD_CLUSTER": ("cannot launch clusters of 9 blocks", "LAUNCH"),
}


@pytest.fixture(autouse=True)
def newest_instructions(monkeypatch):
    monkeypatch.delenv("LLMSPEED_LAB_ARCH", raising=False)


def run_pipeline(bug):
    data = torch.ones(128, 64, dtype=torch.float16)
    run_test_kernel("hopper_bugs", BUGS.index(bug), data)
    return data


@pytest.mark.parametrize(("name", "dtype"), hopper_instructions.CASES)
def test_instruction_gives_the_captured_output(name, dtype, device):
    require_hopper(device)
    output = checked(
        lambda on: hopper_instructions.run_instruction(name, dtype, on.device),
        torch.empty(0, device=device),
    )
    assert output.any()
    assert hopper_instructions.summary(output) == hopper_instructions.captured(name, dtype)


def test_the_pipeline_is_right_without_a_bug():
    stored = lab.trace(run_pipeline, "NONE").result[64:]
    assert stored[:, :2].eq(3 * 16).all()
    assert stored[:, 2:].eq(1).all()


@pytest.mark.parametrize("bug", BUGS[1:])
def test_a_bug_is_reported_with_its_line(bug):
    message, comment = REPORTS[bug]
    line = 1 + SOURCE[: SOURCE.index(f"// {comment}\n")].count("\n")
    with pytest.raises(lab.KernelError, match=message) as error:
        lab.trace(run_pipeline, bug)
    assert f"hopper_bugs.cu:{line}" in str(error.value)


def test_a_wrong_phase_is_a_deadlock_in_an_unchecked_run_too():
    with pytest.raises(lab.KernelError, match="deadlock"):
        run_pipeline("STALE_PHASE")


def test_an_unchecked_run_gets_nan_from_a_tile_that_it_has_not_waited_for():
    assert run_pipeline("WRONG_BARRIER").isnan().any()


@pytest.mark.parametrize(("multicast", "b_reads"), [(1, 2), (2, 1)])
def test_a_multicast_reads_its_tile_once(multicast, b_reads):
    case = GemmCase(256, 256, 128)
    stage = case.bind(lab.stage("gemm/persistent"))
    counts = lab.trace(stage, *case.make_inputs("cpu"), multicast=multicast)
    operand_sectors = 256 * 128 * 2 // 32
    assert counts.global_load_sectors == (1 + b_reads) * operand_sectors
    assert counts.global_store_sectors == case.output_bytes // 32
    assert counts.bank_conflicts == 0


def test_events_account_for_every_byte_and_product():
    case = GemmCase(256, 256, 128)
    events = log_events(case.bind(lab.stage("gemm/persistent")), *case.make_inputs("cpu"))
    amounts, started = Counter(), set()
    for event in events:
        amounts[event.kind] += event.amount
        if event.kind == "arrive":
            started.add((event.barrier, event.turn))
        if event.kind == "wait" and event.turn >= 0:
            assert (event.barrier, event.turn) in started
    assert amounts["multiply"] == case.flops // 2
    assert amounts["store"] == case.output_bytes
    assert amounts["load"] == 2 * (128 + 256) * 128 * 2
