"""The workbook's panels, pictures and source excerpts. Each is shown by ending a cell with it."""

from llmspeed_lab.widgets.climb_panel import climb
from llmspeed_lab.widgets.correctness_panel import correctness
from llmspeed_lab.widgets.debugging import crash, metrics
from llmspeed_lab.widgets.excerpts import excerpt
from llmspeed_lab.widgets.listings import source
from llmspeed_lab.widgets.memory_panel import memory
from llmspeed_lab.widgets.pictures import picture
from llmspeed_lab.widgets.plan_panel import plan
from llmspeed_lab.widgets.resources import resources
from llmspeed_lab.widgets.speedup_panel import speedup, standing
from llmspeed_lab.widgets.sweep_panel import sweep
from llmspeed_lab.widgets.tables import machine, table, traffic
from llmspeed_lab.widgets.tuning_panel import tuning
from llmspeed_lab.widgets.verdicts import solution

__all__ = [
    "climb",
    "correctness",
    "crash",
    "excerpt",
    "machine",
    "memory",
    "metrics",
    "picture",
    "plan",
    "resources",
    "solution",
    "source",
    "speedup",
    "standing",
    "sweep",
    "table",
    "traffic",
    "tuning",
]
