"""Stands in for Nsight Compute, with made-up numbers in its format. FAKE_NCU picks a fault."""

import csv
import json
import os
import re
import sys
from pathlib import Path

KERNELS = Path(__file__).parents[1] / "llmspeed_lab" / "cuda"
UNKNOWN = "sm__pipe_tensor_cycles_active"
VALUES = {
    "gpu__time_duration": "1,250,000",
    "sm__warps_active": "12.34",
    "lts__t_sector_hit_rate": "(!) n/a",
    "l1tex__": "1,048,576",
    "long_scoreboard": "6.00",
    "barrier": "2.50",
    "stalled": "0.10",
    "warp_latency": "10.00",
}


def option(name):
    return sys.argv[sys.argv.index(name) + 1]


def profile(mode):
    print("==PROF== Connected to process 7 (python)")
    if mode == "forbidden":
        print("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission to access NVIDIA GPU")
        return 1
    if mode == "crash":
        print("Traceback:\ntorch.OutOfMemoryError: no room\n==ERROR== The application returned 1.")
        return 1
    if mode == "strict" and UNKNOWN in option("--metrics"):
        print(f"==ERROR== Failed to find metric regex:^{UNKNOWN}\\.avg")
        return 9
    assert option("--clock-control") == "none"
    kernels = []
    for job in json.loads(Path(sys.argv[-1]).read_text()):
        family, name = job["stage"].split("/")
        (source,) = KERNELS.glob(f"{family}/[0-9][0-9]_{name}.cu")
        own = re.findall(
            r"(\w+)\(const (?:__grid_constant__ )?\w*Params \w+\) \{", source.read_text()
        )
        if name == "backward":
            kernels += ["attention_flash_hopper", *own, own[-1]]
        elif name in ("decode", "paged"):  # whose second kernel is in a header
            kernels += [*own, "merge_splits"]
        else:  # no job has rows so long that their totals go through a workspace
            kernels += dict.fromkeys(each for each in own if not each.endswith("_totals"))
    wanted = [name for name in kernels if re.search(option("--kernel-name")[6:], name)]
    Path(option("--export")).write_text(json.dumps([wanted, option("--metrics").split(",")]))
    return 0


def print_report():
    assert (option("--page"), option("--print-units")) == ("raw", "base")
    kernels, metrics = json.loads(Path(option("--import")).read_text())
    values = [next((v for part, v in VALUES.items() if part in m), "75.00") for m in metrics]
    print("==WARNING== Data collection happened without fixed GPU frequencies.")
    table = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL)
    table.writerow(["ID", "Kernel Name", "Block Size", *metrics])
    table.writerow(["", "", "", *("%" for _ in metrics)])
    for number, name in enumerate(kernels):
        table.writerow([number, f"{name}(Params)", "(32, 32, 1)", *values])


if "--version" in sys.argv:
    print("NVIDIA (R) Nsight Compute Command Line Profiler\nVersion 2025.3.1.0 (build 1)")
elif "--import" in sys.argv:
    print_report()
else:
    sys.exit(profile(os.environ.get("FAKE_NCU")))
