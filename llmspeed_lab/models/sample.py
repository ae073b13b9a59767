"""Lesson 60's model: a pretrained one, or a random stand-in if the default cannot be had."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

from llmspeed_lab.errors import InputError
from llmspeed_lab.hub_names import hub_name
from llmspeed_lab.jit.target import usable_target
from llmspeed_lab.models.registration import import_transformers
from llmspeed_lab.progress import progress

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TIMEOUT_SECONDS = 10


class Sample(NamedTuple):
    model: Any  # in float32
    tokenizer: Any
    origin: str  # a sentence for the reader


def load_sample_model(name: str | os.PathLike[str] = DEFAULT_MODEL) -> Sample:
    """A language model on the device that runs the kernels, its tokenizer, and what it is.

    `name` is a model on Hugging Face, or a folder. What has been downloaded needs no network. If
    the default cannot be had, a small Llama with random weights stands in, and `origin` says so.
    """
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"name is a {type(name).__name__}, but must be a model's name or folder")
    import_transformers()
    with progress(f"Loading {name} ..."):
        if on_hub := hub_name(name):
            sample = _from_hub(on_hub)
        else:
            sample = _from_folder(Path(name).expanduser(), os.fspath(name))
    sample.model.to(usable_target().device)
    return sample


def _from_folder(folder: Path, name: str) -> Sample:
    if not folder.is_dir():
        raise InputError(f"{name} is a path, but there is no folder there")
    if not any(file.suffix in (".safetensors", ".bin") for file in folder.iterdir()):
        raise InputError(f"{name} has no weights: no file there ends in .safetensors or .bin")
    if not (folder / "config.json").is_file():
        raise InputError(f"{name} has no config.json")
    return _pretrained(str(folder), name)


def _from_hub(name: str) -> Sample:
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json")
    except ValueError:
        raise InputError(f"{name} is neither a model's folder nor a Hugging Face name") from None
    # By its folder: where peft is installed, a name goes to the hub even with `local_files_only`.
    if isinstance(config, str):
        with suppress(InputError):  # only a part has been downloaded
            return _from_folder(Path(config).parent, name)
    obstacle = _why_unreachable(name)
    if obstacle is None:
        return _pretrained(name, name)
    if name == DEFAULT_MODEL:
        return _stand_in(obstacle)
    raise InputError(f"{name} is not among the models downloaded here, and {obstacle}")


def _pretrained(source: str, name: str) -> Sample:
    from safetensors import SafetensorError

    transformers = import_transformers()
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{name} does not load as a language model: {reason}") from error
    if len(tokenizer) <= len(tokenizer.all_special_tokens):  # what transformers makes of no files
        raise InputError(f"{name} has no tokenizer")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    layers, parameters = model.config.get_text_config().num_hidden_layers, model.num_parameters()
    return Sample(model, tokenizer, f"{name}: {layers} layers, {parameters:,} parameters.")


def _why_unreachable(name: str) -> str | None:
    """One quick request, where a download would go on retrying."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=_TIMEOUT_SECONDS)
    except Exception as error:  # the client's kinds of error differ between its versions
        if status := getattr(getattr(error, "response", None), "status_code", None):
            return f"Hugging Face does not give out {name} (HTTP {status})"
        return f"Hugging Face cannot be reached ({type(error).__name__})"
    return None


def _stand_in(obstacle: str) -> Sample:
    """Two layers of the default model's shape, which read and write bytes."""
    transformers = import_transformers()
    tokenizer = transformers.ByT5Tokenizer(extra_ids=0)
    config = transformers.LlamaConfig(
        vocab_size=128,  # ASCII alone, so that any output can be shown
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=2,
        num_attention_heads=9,
        num_key_value_heads=3,
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=None,
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # torch.manual_seed would reset the GPU's too
        model = transformers.LlamaForCausalLM(config).eval()
    origin = (
        f"{obstacle}, so this is a small Llama with random weights. Its text is gibberish, but "
        "every comparison still holds."
    )
    return Sample(model, tokenizer, origin)
