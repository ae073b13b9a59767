"""Pictures run their probes on the emulator. A GPU must give them the same."""

import re
from importlib import import_module
from pathlib import Path

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab import lessons
from llmspeed_lab.jit.target import default_device, target_for
from llmspeed_lab.own.launchers import Launcher

SOURCES = {path.parent.name: path for path in Path(lessons.__file__).parent.glob("*/probes.cu")}
ON_HOPPER = {"gemm_wgmma", "gemm_persistent", "gemm_grouped", "attention_flash_hopper"}
SCORES = torch.randn(6, 16, 128, generator=torch.Generator().manual_seed(0))
SQUARE = torch.arange(256).view(16, 16).half()

# For each source, the module whose functions call its launchers, and calls of those.
USES = {
    "attention_flash_hopper": (
        "attention_flash_hopper.traces",
        lambda m: (
            m.lazy_shifts(SCORES * torch.tensor([1, 1, 9, 2, 30, 1])[:, None, None]),
            m.dealt_by_scheduler(3, 7),
        ),
    ),
    "attention_masks": (
        "attention_masks.traces",
        lambda m: m.our_tanh(torch.cat([torch.linspace(-12, 12, 499), torch.logspace(-6, 4, 99)])),
    ),
    "drawing": ("gemm_mma.pictures", lambda m: m._held_by_lanes(SQUARE, SQUARE.T.contiguous())),
    "gemm_coalesced": ("gemm_coalesced.pictures", lambda m: m.strided_load(3, 5)),
    "gemm_grouped": (
        "gemm_grouped.traces",
        lambda m: [m.tasks_of.__wrapped__((128, 0, 384), along_k=each) for each in (False, True)],
    ),
    "gemm_persistent": ("gemm_persistent.pictures", lambda m: m.tiles_in_order.__wrapped__(4)),
    "gemm_tiled": ("gemm_tiled.pictures", lambda m: m.strided_read(33)),
    "gemm_wgmma": (
        "gemm_wgmma.pictures",
        lambda m: (m.landed_box.__wrapped__(8, 64), m.operand_reads.__wrapped__(64, 16)),
    ),
}


def copied(arguments, device):
    return [x.to(device, copy=True) if isinstance(x, torch.Tensor) else x for x in arguments]


def emulated_calls(folder, monkeypatch):
    """Each launcher's name, with its arguments before and after."""
    calls, launch = [], Launcher.__call__

    def recording(launcher, *arguments):
        before = copied(arguments, "cpu")
        launch(launcher, *arguments)
        calls.append((launcher.__name__, before, copied(arguments, "cpu")))

    module, use = USES[folder]
    with monkeypatch.context() as patch:
        patch.setattr(Launcher, "__call__", recording)
        use(import_module(f"{lessons.__name__}.{module}"))
    return calls


def test_every_source_of_probes_is_used_here():
    assert USES.keys() == SOURCES.keys()


@pytest.mark.gpu
@pytest.mark.parametrize("folder", USES)
def test_a_gpu_gives_what_the_pictures_show(folder, monkeypatch):
    if folder in ON_HOPPER and not target_for(default_device()).is_hopper:
        pytest.skip("needs Hopper")
    text, calls = SOURCES[folder].read_text(), emulated_calls(folder, monkeypatch)
    assert {name for name, *_ in calls} == set(re.findall(r'extern "C" void (\w+)', text))
    module = lab.compile_kernel(text)
    for name, before, after in calls:
        module[name](*(arguments := copied(before, default_device())))
        torch.testing.assert_close(
            copied(arguments, "cpu"), after, rtol=1e-5, atol=0, equal_nan=True
        )
