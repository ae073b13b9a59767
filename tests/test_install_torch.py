"""`make lab` picks torch by what the driver says. Here that is a small library in its place."""

import ctypes
import subprocess

import pytest

from llmspeed_lab.jit.toolchain import find_host_compiler
from tools import install_torch

DRIVER = """
extern "C" {
int failure, version, arch;
int cuInit(unsigned) { return failure; }
int cuDriverGetVersion(int* answer) { return *answer = version, 0; }
int cuDeviceGetCount(int* answer) { return *answer = 1, 0; }
int cuDeviceGetAttribute(int* answer, int attribute, int) {
  return *answer = attribute == 75 ? arch / 10 : attribute == 76 ? arch % 10 : -1, 0;
}
}
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    library = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    command = [find_host_compiler().path, "-shared", "-fPIC", "-xc++", "-", "-o", library]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    return ctypes.CDLL(library)


class Machine:
    """Stands in for pip, too."""

    def __init__(self):
        self.torch, self.offered, self.works = None, ["cpu", "cu126", "cu128", "PyPI's"], True

    def python(self, *arguments, quiet=False):
        status, errors = 0, ""
        if "install" in arguments:
            indexes = [word.rpartition("/")[2] for word in arguments if "download.pytorch" in word]
            (build,) = indexes or ["PyPI's"]
            status = build not in self.offered
            if not status and not self.torch:
                self.torch = f"2.11.0+{build}" if indexes else "2.14.1"
        elif "uninstall" in arguments:
            self.torch = None
        elif "-c" in arguments and ("cpu" in self.torch or not self.works):
            status, errors = 1, "Traceback:\nRuntimeError: no kernel image\nCompile with ...\n"
        return subprocess.CompletedProcess(arguments, status, "", errors)


@pytest.fixture
def machine(monkeypatch, tmp_path, driver):
    def with_(card=True, has_driver=True, **answers):
        def load(name):
            if not has_driver:
                raise OSError(name)
            return driver

        for name, value in ({"failure": 0} | answers).items():
            ctypes.c_int.in_dll(driver, name).value = value
        for number, kind in enumerate(["0x040300", "0x030000"] if card else ["0x020000"]):
            (device := tmp_path / str(number)).mkdir()
            (device / "vendor").write_text("0x10de\n")
            (device / "class").write_text(f"{kind}\n")
        state = Machine()
        monkeypatch.setattr(install_torch.ctypes, "CDLL", load)
        monkeypatch.setattr(install_torch.sys, "platform", "linux")
        monkeypatch.setattr(install_torch.os, "environ", {})
        monkeypatch.setattr(install_torch, "PCI_DEVICES", tmp_path)
        monkeypatch.setattr(install_torch, "python", state.python)
        monkeypatch.setattr(install_torch, "installed_version", lambda: state.torch)
        return state

    return with_


@pytest.mark.parametrize("before", [None, "2.13.0+cpu"])
@pytest.mark.parametrize(
    ("version", "arch", "expected"),
    [
        (13030, 89, "2.14.1"),  # driver 610, whose nvidia-smi says "CUDA UMD Version"
        (12080, 120, "2.11.0+cu128"),
        (12080, 75, "2.11.0+cu126"),
        (12020, 86, "2.11.0+cu126"),
    ],
)
def test_a_gpu_gets_a_build_that_runs_on_it(machine, capsys, version, arch, expected, before):
    state = machine(version=version, arch=arch)
    state.torch = before
    install_torch.main()
    assert state.torch == expected
    assert "doctor" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("circumstances", "reason"),
    [
        ({"card": False, "has_driver": False}, None),
        ({"card": False, "failure": 100}, None),
        ({"has_driver": False}, "its driver is not installed"),
        ({"failure": 803}, "CUDA error 803"),
        ({"version": 11080, "arch": 86}, "runs CUDA 11"),
        ({"version": 12080, "arch": 61}, "it is sm_61"),
    ],
)
def test_a_gpu_never_gets_the_cpus_build_in_silence(machine, capsys, circumstances, reason):
    state = machine(**circumstances)
    install_torch.main()
    assert state.torch == "2.11.0+cpu"
    printed = capsys.readouterr().out
    assert (reason in printed) if reason else ("GPU" not in printed)


def test_a_build_that_cannot_be_had_stops_the_install(machine):
    machine(version=12080, arch=120).offered = ["cpu", "cu126", "PyPI's"]
    with pytest.raises(SystemExit, match="needs the cu128 or cu129 build"):
        install_torch.main()


def test_the_right_build_is_kept_when_it_fails_and_its_error_is_shown(machine, capsys):
    state = machine(version=13000, arch=90)
    state.torch, state.works = "2.12.0", False
    install_torch.main()
    assert state.torch == "2.12.0"
    assert "RuntimeError: no kernel image" in capsys.readouterr().out
