"""Lesson 16: what its pictures show, and the answers to its exercise."""

import itertools
import re

import pytest

from llmspeed_lab.lessons.gemm_wgmma import NAME, pictures
from tests.lessons.support import refusing


@pytest.mark.parametrize(("row", "col"), [(0, 0), (3, 16), (8, 64)])
def test_a_box_lands_swizzled_and_filled_with_zeros(row, col):
    landed, told = pictures.landed_box(row, col)
    for line, chunk in itertools.product(range(16), range(8)):
        source = row + line, col // 8 + chunk
        inside = source[0] < pictures.MATRIX_ROWS and source[1] < pictures.MATRIX_CHUNKS
        assert landed[line, chunk ^ line % 8] == (source if inside else None)
    assert told == 16 * 128


@pytest.mark.parametrize(("row", "k"), [(0, 0), (0, 16), (64, 48)])
def test_a_descriptor_leads_each_warp_to_its_rows(row, k):
    descriptor, reads = pictures.operand_reads(row, k)
    assert descriptor % 2**14 * 16 == 128 * row + 2 * k
    chunks = itertools.product(range(64), (k // 8, k // 8 + 1))
    assert reads == {(row + line, chunk ^ line % 8): line // 16 for line, chunk in chunks}


def test_a_phase_takes_one_slot_of_bytes():
    states = pictures.barrier_states(1)
    assert [state.missing_bytes // 1024 for state in states] == [0, *[32, 16, 8, 0, 0] * 2]
    assert [state.phase for state in states] == [0] * 4 + [1] * 5 + [2] * 2
    assert states[-1].cause.startswith("8 warps")


@pytest.mark.parametrize(
    ("mistake", "report"),
    [
        ("always wait for phase 0", "deadlock.*in phase 2"),
        ("announce too many bytes", "deadlock.*lacks 65536 bytes"),
        ("do not wait for the tiles", "TMA load .* has not been waited for"),
        ("refill the buffer too soon", "shared-memory race"),
    ],
)
def test_each_mistake_is_reported(mistake, report):
    assert re.search(report, pictures.report_of(mistake))


LOAD_W = "ptx::tma_load(&shared.w, p.w, left, step * SIDE, shared.arrived);"
WAIT = "ptx::mbarrier_wait(shared.arrived, step);"

WRONG = {
    "deadlock.*in phase 2": [(WAIT, WAIT.replace("step", "0"))],
    "deadlock.*lacks 8192 bytes": [(LOAD_W, "")],
    "read before anything was written": [(WAIT, "")],
    "wgmma at .* has not been waited for": [("ptx::wgmma_wait<0>(sums);", "")],
    "values are wrong": [("k < SIDE; k += 16", "k < SIDE; k += 32")],
    "threads read shared memory": [(WAIT, WAIT + "const half seen = *shared.a.at(0, 0);")],
    "requests to global memory": [
        ("int m, n, k;", "int m, n, k; const half* raw;"),
        (".k = k}", ".k = k, .raw = a}"),
        (WAIT, WAIT + "const half seen = p.raw[0];"),
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)
