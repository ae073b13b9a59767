"""The types that kernels take, and the short names that builds, records and controls use."""

import torch

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

# With the operands of the 8-bit stages.
ALL_DTYPES = DTYPES | {"int8": torch.int8, "e4m3": torch.float8_e4m3fn}
ALL_DTYPE_NAMES = {dtype: name for name, dtype in ALL_DTYPES.items()}

E4M3_MAX = 448
