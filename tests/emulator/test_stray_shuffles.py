"""What a shuffle reads from a lane that takes no part is refused only if it reaches a result."""

import pytest

import llmspeed_lab as lab
from tests.emulator.many_kernels import Kernels

EIGHT_LANES = """
  if (t >= 8) return;
  {type} value = t + 1;
  for (int o = {first}; o; o /= 2) {{
    const {type} other = __shfl_down_sync(0xff, value, o);  // !
    value = {combined};
  }}
  if (t == 0) {finish};
"""


def eight_lanes(type, first, combined, finish="x[b] += value"):
    return "2, 32", EIGHT_LANES.format(type=type, first=first, combined=combined, finish=finish)


WRONG = {
    "float_sum": eight_lanes("float", 16, "value + other", "((float*)x)[b] = value"),
    "int_sum": eight_lanes("int", 16, "value + other"),
    "float_max": eight_lanes("float", 16, "fmaxf(value, other)", "((float*)x)[b] = value"),
    "float_min": eight_lanes("float", 8, "fminf(value, other)", "((float*)x)[b] = value"),
    "printed": eight_lanes("int", 16, "value + other", 'printf("%d", value)'),
    "steering": eight_lanes("int", 8, "max(value, other)", "if (value > 8) x[b] = 1"),
}
KERNELS = Kernels(
    "__device__ int launches;",
    **WRONG,
    half_the_lanes=eight_lanes("int", 4, "value + other"),
    ignored=eight_lanes("int", 16, "t + o < 8 ? value + other : value"),
    counted=eight_lanes("int", 4, "value + other", 'printf("%d ", atomicAdd(&launches, value))'),
    short_block=("1, 20", "x[t] = __shfl_xor_sync(~0u, t, 16);  // !"),
    second_of_two=(
        "1, 8",
        """
        const int harmless = __shfl_down_sync(0xff, t, 4);
        const int harmful = __shfl_sync(0xff, t, 9);  // !
        if (t == 0) x[0] = harmless + harmful;
        """,
    ),
)


@pytest.mark.parametrize("name", WRONG)
def test_a_result_that_depends_on_a_lane_outside_the_mask_is_refused(name, capsys):
    KERNELS.assert_reports(name, "reads lane (8|16), which its mask leaves out: .* undefined")
    assert capsys.readouterr().out == ""


def test_so_is_one_that_depends_on_a_lane_past_the_block():
    KERNELS.assert_reports("short_block", "reads lane 20, which has ended or never started")


def test_the_shuffle_that_matters_is_the_one_named():
    KERNELS.assert_reports("second_of_two", "reads lane 9")


@pytest.mark.parametrize("name", ["half_the_lanes", "ignored"])
def test_a_value_that_reaches_no_result_is_allowed(name):
    assert KERNELS.run(name)[:3] == [36, 36, 0]


def test_such_a_launch_counts_stores_and_prints_once(capsys):
    assert lab.trace(KERNELS.run, "half_the_lanes").global_store_requests == 2
    KERNELS.run("counted")
    assert capsys.readouterr().out == "0 36 "
