"""The conda environments and the `cuda` extra leave pip no room to pick a wrong version."""

import re
import tomllib

import pytest
import torch

from llmspeed_lab.jit.toolkit_choice import how_to_get_nvcc
from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
CONDA_NAMES = {"torch": "pytorch", "matplotlib": "matplotlib-base"}


@pytest.mark.parametrize("name", ["environment.yml", "environment-cpu.yml"])
def test_an_environment_has_every_requirement_at_its_least_version(name):
    wanted = [f"python{PROJECT['requires-python']}", *PROJECT["dependencies"]]
    wanted += PROJECT["optional-dependencies"]["lab"]
    in_conda = {re.sub(r"^\w+", lambda m: CONDA_NAMES.get(m[0], m[0]), each) for each in wanted}
    listed = re.findall(r"^  - ([\w-]+(?:>=[\d.]+)?)", (ROOT / name).read_text(), re.MULTILINE)
    assert in_conda - set(listed) == set()


def test_the_cuda_extra_and_the_remedy_pin_every_part_of_nvcc(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr("llmspeed_lab.jit.toolkit_choice.named_home", lambda: "")
    monkeypatch.setattr("llmspeed_lab.jit.toolkit_choice.driver_version", lambda: (13, 0))
    for text in (PROJECT["optional-dependencies"]["cuda"][0], how_to_get_nvcc()):
        assert {"crt", "nvcc", "nvvm"} <= set(re.search(r"\[(.*)\]", text)[1].split(","))
