"""SDPA's backends, which the attention stages are measured against."""

from collections.abc import Callable

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from llmspeed_lab.core.case import Inputs
from llmspeed_lab.core.peers import Peer, runs

SDPA_CUDNN, SDPA_FLASH = "SDPA cuDNN", "SDPA flash"
SDPA_EFFICIENT, SDPA_MATH = "SDPA efficient", "SDPA math"

_SDPA_BACKENDS: dict[str, tuple[SDPBackend, Callable[[], bool]]] = {
    SDPA_CUDNN: (SDPBackend.CUDNN_ATTENTION, torch.backends.cuda.cudnn_sdp_enabled),
    SDPA_FLASH: (SDPBackend.FLASH_ATTENTION, torch.backends.cuda.flash_sdp_enabled),
    SDPA_EFFICIENT: (SDPBackend.EFFICIENT_ATTENTION, torch.backends.cuda.mem_efficient_sdp_enabled),
    SDPA_MATH: (SDPBackend.MATH, torch.backends.cuda.math_sdp_enabled),
}
SDPA_LINES = {
    SDPA_CUDNN: ("#222222", "--"),
    SDPA_FLASH: ("#666666", "-."),
    SDPA_EFFICIENT: ("#999999", ":"),
    SDPA_MATH: ("#BBBBBB", ":"),
}


def sdpa_peers(attend: Peer, inputs: Inputs, with_unfused: bool) -> dict[str, Peer]:
    """`attend`, which calls SDPA, on each backend that can run it."""
    peers: dict[str, Peer] = {}
    for name, (backend, is_enabled) in _SDPA_BACKENDS.items():
        wanted = with_unfused or name != SDPA_MATH or not peers
        if wanted and is_enabled() and runs(peer := _restricted_to(backend, attend), inputs):
            peers[name] = peer
    return peers


def _restricted_to(backend: SDPBackend, attend: Peer) -> Peer:
    def peer(*inputs: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(backend):
            return attend(*inputs)

    return peer
