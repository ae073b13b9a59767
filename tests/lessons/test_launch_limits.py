import llmspeed_lab as lab
from llmspeed_lab.lessons.launch_limits.pictures import tightest_launch
from llmspeed_lab.measure.resources import recorded_report


def test_the_chart_shows_the_kernel_that_is_launched():
    usage = tightest_launch(recorded_report(lab.stage("rows/add"), 90))
    assert (usage.resources.function, usage.check(90).occupancy) == ("add_vectors", 1)
