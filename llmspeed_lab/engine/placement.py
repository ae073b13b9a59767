"""Where an engine runs, in which dtype and on which rung."""

from typing import Any

import torch

from llmspeed_lab.checks import brief
from llmspeed_lab.dtypes import DTYPES
from llmspeed_lab.engine.rung import Rung
from llmspeed_lab.engine.rungs import LADDER
from llmspeed_lab.errors import InputError
from llmspeed_lab.jit.target import Target, default_device, target_for


def choose_target(device: torch.device | str | int | None) -> Target:
    try:
        chosen = default_device() if device is None else torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"device is {brief(device)}: {error}") from None
    if chosen.type == "cuda":
        if (chosen.index or 0) >= torch.cuda.device_count():
            raise InputError(f"device is {chosen}, but there is no such GPU here")
        if chosen.index is None:
            chosen = torch.device("cuda", torch.cuda.current_device())
    target = target_for(chosen)
    if not target.emulated:
        target.toolkit()  # before a download, rather than after it
    return target


def choose_dtype(asked: Any, stored: torch.dtype | None, target: Target) -> torch.dtype:
    if asked is None:
        wanted = (stored, torch.bfloat16, torch.float16)
        return next(dtype for dtype in wanted if dtype and LADDER[0].runs_on(target, dtype))
    dtype = DTYPES.get(asked, getattr(torch, asked, asked)) if isinstance(asked, str) else asked
    if not isinstance(dtype, torch.dtype) or dtype not in LADDER[0].dtypes:
        raise InputError(f"dtype is {brief(asked)}, but must be torch.float16 or torch.bfloat16")
    return dtype


def choose_rung(asked: Any, dtype: torch.dtype, target: Target) -> Rung:
    LADDER[0].check_runs_on(target, "dtype", dtype)
    able = [rung for rung in LADDER if rung.runs_on(target, dtype)]
    for rung in reversed(LADDER):
        if rung in able and asked in (None, rung, rung.name):
            return rung
    names = ", ".join(rung.name for rung in able)
    raise InputError(f"stage is {brief(asked)}, but on {target} it must be one of {names}")
