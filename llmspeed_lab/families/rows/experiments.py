"""What the row kernels can tell about the GPU itself."""

import torch

from llmspeed_lab.families.rows.case import AddCase
from llmspeed_lab.families.rows.stages.add import ADD
from llmspeed_lab.measure.timing import race


def add_in_l2_tb_per_s(device: torch.device) -> dict[str, float]:
    """rows/add, again and again on three tensors that together fill a third of L2."""
    cache_bytes = torch.cuda.get_device_properties(device).L2_cache_size
    case = AddCase(cache_bytes // 3 // AddCase(1, 4096).least_bytes, 4096)
    timing = race({ADD.name: ADD}, case.make_inputs(device), cold=False)[ADD.name]
    return {ADD.name: case.least_bytes / timing.ms / 1e9}
