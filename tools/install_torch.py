"""Installs the torch that suits this machine, before pip would pick one by itself.

On Linux, PyPI's torch is built for the newest CUDA and takes several gigabytes. A machine with no
GPU needs none of that, and one with an older driver cannot run it. This runs before anything is
installed, so it cannot use the package.
"""

import ctypes
import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

REQUIREMENT = "torch>=2.10"
PYTORCH_INDEX = "https://download.pytorch.org/whl"
PYPI = "PyPI's"  # a build for CUDA 13 or later
OLDEST_ARCH = 75
FIRST_BLACKWELL = 100  # cu126 has no code from here on
PCI_DEVICES = Path("/sys/bus/pci/devices")

_NVIDIA, _DISPLAY_CONTROLLER = "0x10de", "0x03"
_COMPUTE_CAPABILITY_MAJOR, _COMPUTE_CAPABILITY_MINOR = 75, 76  # of CUdevice_attribute
_NO_DEVICE = 100
_TRY_THE_GPU = "import torch; torch.ones(1, device='cuda').add(1).item()"


class Choice(NamedTuple):
    builds: list[str]  # any one of them, the best first
    why_no_gpu: str = ""  # if there is one, and it gets the CPU's build


def choose() -> Choice:
    """By what the driver says. nvidia-smi's banner changes, and does not name the architecture."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return Choice(["cpu"], "its driver is not installed" if has_nvidia_card() else "")
    if (error := driver.cuInit(0)) == _NO_DEVICE and not has_nvidia_card():
        return Choice(["cpu"])
    if error:
        return Choice(["cpu"], f"its driver fails with CUDA error {error}, which a reboot may mend")

    def ask(function: str, *arguments: int) -> int:
        driver[function](ctypes.byref(answer := ctypes.c_int()), *arguments)
        return answer.value

    cuda_major = ask("cuDriverGetVersion") // 1000
    arch = max(
        10 * ask("cuDeviceGetAttribute", _COMPUTE_CAPABILITY_MAJOR, gpu)
        + ask("cuDeviceGetAttribute", _COMPUTE_CAPABILITY_MINOR, gpu)
        for gpu in range(ask("cuDeviceGetCount"))
    )
    if arch < OLDEST_ARCH:
        return Choice(["cpu"], f"it is sm_{arch}, and the kernels need sm_{OLDEST_ARCH} or later")
    if cuda_major < 12:
        return Choice(["cpu"], f"its driver runs CUDA {cuda_major}, and the kernels need 12")
    if cuda_major == 12:
        return Choice(["cu128", "cu129"] if arch >= FIRST_BLACKWELL else ["cu126", "cu128"])
    return Choice([PYPI])


def has_nvidia_card() -> bool:
    return any(
        (device / "vendor").read_text().startswith(_NVIDIA)
        and (device / "class").read_text().startswith(_DISPLAY_CONTROLLER)
        for device in PCI_DEVICES.glob("*")
    )


def python(*arguments: str, quiet: bool = False) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=quiet, text=True, check=False)


def pip_install(*arguments: str) -> bool:
    return python("-m", "pip", "install", "--quiet", *arguments).returncode == 0


def install(build: str) -> bool:
    print(f"Installing torch ({build} build) ...", flush=True)
    if build == PYPI:
        return pip_install(REQUIREMENT)
    # A mirror or a folder of wheels that pip is set up for may offer the build, as 2.11.0+cpu.
    listing = python("-m", "pip", "index", "versions", "torch", quiet=True).stdout
    versions = re.findall(rf"(\d+)\.(\d+)(\.\d+\+{build})\b", listing)
    recent = [f"{a}.{b}{rest}" for a, b, rest in versions if (int(a), int(b)) >= (2, 10)]
    if recent and pip_install(f"torch=={recent[0]}"):
        return True
    return pip_install("--index-url", f"{PYTORCH_INDEX}/{build}", "--retries", "1", REQUIREMENT)


def installed_version() -> str | None:
    return next((each.version for each in importlib.metadata.distributions(name="torch")), None)


def gpu_fault() -> str | None:
    tried = python("-c", _TRY_THE_GPU, quiet=True)
    errors = re.findall(r"^[\w.]*Error\b.*", tried.stderr, re.MULTILINE)
    return None if tried.returncode == 0 else [f"exit status {tried.returncode}", *errors][-1]


def install_for_the_cpu(why_no_gpu: str) -> None:
    if not installed_version() and not install("cpu"):
        print("No cpu build of torch can be had here, so pip will take its usual one.")
    if why_no_gpu:
        print(f"This machine's NVIDIA GPU will not be used: {why_no_gpu}.")
        print("The lessons run on the emulator. Once that is mended, delete .venv and begin again.")


def install_for_the_gpu(builds: list[str]) -> None:
    version = installed_version()
    if version and not gpu_fault():
        return
    # Not PyPI's own, which would only come back: the fault is then not the build's.
    if version and version.partition("+")[2] not in [b.replace(PYPI, "") for b in builds]:
        print(f"torch {version} cannot use this machine's GPU, and will be replaced.", flush=True)
        python("-m", "pip", "uninstall", "--quiet", "--yes", "torch")
    if not installed_version() and not any(map(install, builds)):
        sys.exit(f"This GPU needs the {' or '.join(builds)} build of torch, and pip cannot get it.")
    if fault := gpu_fault():
        print(f"torch {installed_version()} cannot use this machine's GPU: {fault}")
        print("`llmspeed-lab doctor` says more. CUDA_VISIBLE_DEVICES= selects the emulator.")


def main() -> None:
    if sys.platform != "linux":
        return
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # the install outlasts this shell's choice
    choice = choose()
    if choice.builds == ["cpu"]:
        install_for_the_cpu(choice.why_no_gpu)
    else:
        install_for_the_gpu(choice.builds)


if __name__ == "__main__":
    main()
