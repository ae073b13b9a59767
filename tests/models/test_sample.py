"""`load_sample_model`, on folders and against a hub that is out of reach."""

import logging
import socket
from pathlib import Path

import huggingface_hub
import pytest
import transformers
from transformers.models.auto import auto_factory

import llmspeed_lab as lab
from llmspeed_lab.models.sample import DEFAULT_MODEL
from tests.models.small import pair


@pytest.fixture(autouse=True)
def connections(tmp_path, monkeypatch):
    """No network and no downloads, and peft, which has transformers look for an adapter."""
    attempts = []

    def fail_to_resolve(host, *args, **options):
        attempts.append(host)
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")

    huggingface_hub.close_session()  # another test's connection may still be open
    monkeypatch.setattr(socket, "getaddrinfo", fail_to_resolve)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(auto_factory, "is_peft_available", lambda: True)
    monkeypatch.setenv("LLMSPEED_LAB_PROGRESS", "0")
    monkeypatch.chdir(tmp_path)
    return attempts


def saved(folder):
    pair()[0].save_pretrained(folder)
    transformers.ByT5Tokenizer().save_pretrained(folder)
    return Path(folder)


def downloaded(name):
    repository = Path("hub", f"models--{name.replace('/', '--')}")
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(40 * "a")
    return saved(repository / "snapshots" / (40 * "a"))


def test_without_a_network_a_random_llama_stands_in_at_once(connections, capfd, monkeypatch):
    logged = []
    monkeypatch.setattr(logging.Logger, "callHandlers", lambda _, record: logged.append(record))
    model, tokenizer, origin = lab.load_sample_model()
    assert "cannot be reached" in origin
    assert "random weights" in origin
    assert len(connections) <= 2  # the hub's client may also ask for a list of its own
    assert (capfd.readouterr().err, logged) == ("", [])
    ids = model.generate(**tokenizer("Hi", return_tensors="pt").to(model.device), max_new_tokens=2)
    assert tokenizer.decode(ids[0]).startswith("Hi")


def test_no_other_model_has_a_stand_in():
    with pytest.raises(lab.InputError, match=r"some/model is not among .* cannot be reached"):
        lab.load_sample_model("some/model")


def test_a_name_that_the_hub_does_not_allow(connections):
    with pytest.raises(lab.InputError, match="neither a model's folder"):
        lab.load_sample_model("some--one/model")
    assert connections == []


def test_what_is_here_needs_no_network(connections, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    saved("models/mine")
    downloaded("some/model")
    for name in ("models/mine", Path("models/mine"), "~/models/mine", "some/model"):
        assert lab.load_sample_model(name).origin.startswith(f"{name}: 2 layers")
    assert connections == []


def test_half_a_download_is_no_model():
    (downloaded(DEFAULT_MODEL) / "model.safetensors").unlink()
    assert "random weights" in lab.load_sample_model().origin


@pytest.mark.parametrize(
    "name", ["models/typo", "./typo", "/no/such/model", Path("typo"), "a.gguf"]
)
def test_a_mistyped_path_stays_local(name, connections):
    Path("models").mkdir()
    with pytest.raises(lab.InputError, match="no folder there"):
        lab.load_sample_model(name)
    assert connections == []


@pytest.mark.parametrize(
    ("missing", "message"),
    [
        ("*", "has no weights"),
        ("*.safetensors", "has no weights"),
        ("config.json", "has no config.json"),
        ("*token*", "tokenizer"),
    ],
)
def test_a_folder_says_what_it_lacks(missing, message, connections):
    for file in saved("mine").glob(missing):
        file.unlink()
    with pytest.raises(lab.InputError, match=f"^mine .*{message}"):
        lab.load_sample_model("mine")
    assert connections == []


def test_weights_that_are_cut_short():
    weights = saved("mine") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:10_000])
    with pytest.raises(lab.InputError, match="does not load"):
        lab.load_sample_model("mine")
