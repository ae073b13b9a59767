import pytest

import llmspeed_lab as lab
from llmspeed_lab.gpus import GPUS, gpu_named


@pytest.mark.parametrize(
    ("name", "known"),
    [
        ("4090", "RTX 4090"),
        ("NVIDIA GeForce RTX 4090", "RTX 4090"),
        ("Tesla T4", "T4"),
        ("NVIDIA A100-SXM4-40GB", "A100 40GB"),
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("h100-pcie", "H100 PCIe"),
    ],
)
def test_a_card_by_the_names_that_it_goes_by(name, known):
    assert gpu_named(name) is GPUS[known]


@pytest.mark.parametrize("name", ["RTX 4090 Laptop GPU", "RTX 3080 Ti", "A100", "", 4090])
def test_another_card_is_not_taken_for_a_known_one(name):
    with pytest.raises(lab.InputError, match="gpu_gib"):
        gpu_named(name)
