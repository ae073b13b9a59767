"""A peer is what a stage is measured against: usually the vendor's kernel for the same work."""

import warnings
from collections.abc import Callable, Sequence

import torch

Peer = Callable[..., torch.Tensor]

EAGER = "PyTorch, op by op"  # the peer of an op for which there is no library
LIMIT = "the limit"  # the time that it takes just to read the bytes of a whole call


def those_that_run(peers: dict[str, Peer], inputs: Sequence[torch.Tensor]) -> dict[str, Peer]:
    return {name: peer for name, peer in peers.items() if runs(peer, inputs)}


def runs(peer: Peer, inputs: Sequence[torch.Tensor]) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a backend explains at length why it declines
        try:
            peer(*inputs)
        except (RuntimeError, ValueError):  # it has no kernel for this, or no room for its scores
            return False
    return True
