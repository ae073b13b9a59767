from pathlib import Path

import pytest

from llmspeed_lab.hub_names import hub_name


@pytest.fixture(autouse=True)
def beside_a_folder_of_models(tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "path",
    [
        "models",
        "models/typo",
        "./absent/model",
        "../model",
        "/absent/model",
        "~/model",
        "absent/model/",
        "absent/deeper/model",
        "absent/model.GGUF",
        "absent\\model",
        "C:/model",
        "",
        Path("absent/model"),
    ],
)
def test_a_path_has_no_name_on_the_hub(path):
    assert hub_name(path) is None


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("gpt2", "gpt2"),
        ("Qwen/Qwen2.5-7B", "Qwen/Qwen2.5-7B"),
        ("https://huggingface.co/models/real", "models/real"),
        ("https://hf.co/Qwen/Qwen3-8B/tree/main", "Qwen/Qwen3-8B"),
    ],
)
def test_a_name_or_a_page_is_for_the_hub(source, name):
    assert hub_name(source) == name
