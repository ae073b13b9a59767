"""token/overlapped: the same five kernels, each of which starts before the previous one has ended.

Between two kernels the memory stands idle: one drains, and the next has to fill its pipeline. But
weights depend on no kernel. So each is a dependent launch, and loads them before it waits.
"""

import torch

from llmspeed_lab.core.stage import ON_HOPPER
from llmspeed_lab.engine.rungs.fused import FUSED, Fused
from llmspeed_lab.jit.target import Target


class Overlapped(Fused):
    overlap = 2

    def runs_on(self, target: Target, dtype: torch.dtype) -> bool:
        """The emulator runs it whatever it imitates, as token/fused before sm_90."""
        is_emulated = target.emulated and FUSED.runs_on(target, dtype)
        return is_emulated or super().runs_on(target, dtype)


OVERLAPPED = Overlapped(
    "token/overlapped",
    73,
    "fetch the next weights while a kernel drains",
    ON_HOPPER,
    tunables={"overlap": (0, 1, 2)},
    parts=(FUSED,),
)
