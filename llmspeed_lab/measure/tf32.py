"""Keeps PyTorch's float32 products in float32."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def true_fp32() -> Iterator[None]:
    """With TF32, cuBLAS would round float32 inputs to 10 bits and use the tensor cores."""
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = before
