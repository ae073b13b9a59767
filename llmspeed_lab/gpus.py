"""Well-known cards: their memory as the driver reports it, and its bandwidth by the data sheet."""

import re
from typing import NamedTuple

from llmspeed_lab.errors import InputError


class Gpu(NamedTuple):
    memory_gib: float
    bandwidth_gb: int  # in GB/s


GPUS = {
    "T4": Gpu(15, 320),
    "L4": Gpu(22.5, 300),
    "L40S": Gpu(45, 864),
    "A100 40GB": Gpu(40, 1555),
    "A100 80GB": Gpu(80, 2039),
    "H100": Gpu(79.6, 3350),
    "H100 PCIe": Gpu(79.6, 2000),
    "H200": Gpu(140.4, 4800),
    "RTX 3060": Gpu(12, 360),
    "RTX 3070": Gpu(8, 448),
    "RTX 3080": Gpu(10, 760),
    "RTX 3090": Gpu(24, 936),
    "RTX 4060": Gpu(8, 272),
    "RTX 4070": Gpu(12, 504),
    "RTX 4080": Gpu(16, 717),
    "RTX 4090": Gpu(24, 1008),
    "RTX 5070": Gpu(11.9, 672),
    "RTX 5080": Gpu(15.9, 960),
    "RTX 5090": Gpu(31.8, 1792),
}


def gpu_named(name: str) -> Gpu:
    """Also by the driver's name for it. A Ti or a laptop's part is another card, and is refused."""
    for known, gpu in GPUS.items():
        if isinstance(name, str) and _plainly(name) == _plainly(known):
            return gpu
    raise InputError(
        f"gpu is {name!r:.60}, but must be one of {', '.join(GPUS)}; for another card, give its "
        "memory with gpu_gib (--gpu-gib)"
    )


def _plainly(name: str) -> str:
    return re.sub(r"nvidia|geforce|tesla|rtx|sxm\d?|80gb hbm3|[ _-]", "", name.lower())
