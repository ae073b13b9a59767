"""A model on Hugging Face: its config, and the size of its weights, which are not downloaded."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import huggingface_hub as hf
from huggingface_hub import errors

from llmspeed_lab.errors import InputError
from llmspeed_lab.planning.model import Model
from llmspeed_lab.planning.sources import checkpoint, text
from llmspeed_lab.planning.sources.safetensors_files import INDEX, SINGLE_FILE
from llmspeed_lab.progress import progress

_TIMEOUT_SECONDS = 10
_NETWORK_ERRORS: Any = errors.HfHubHTTPError.__bases__  # the system's, and its HTTP library's


def read(name: str, weight_type: str | None) -> Model:
    """The hub only refreshes the cache, so that a plan is the same without it."""
    failure = None
    try:
        with progress(f"Asking Hugging Face for {name} ..."):
            _refresh(name)
    except errors.HFValidationError:
        raise InputError(f"{name} is neither a file here nor a valid Hugging Face name") from None
    except _NETWORK_ERRORS as error:
        failure = error
    path = hf.try_to_load_from_cache(name, "config.json")
    if not isinstance(path, str):
        raise InputError(f"{name} {_explained(failure)}") from failure
    config = text.config_in(text.cleaned(text.read(Path(path))), f"the config of {name}")
    if config is None:
        raise InputError(f"the config.json of {name} does not describe a language model")
    stored = 0
    with suppress(OSError, ValueError):
        stored = int(_size_file(name).read_text())
    return checkpoint.with_files(config, Path(path).parent, name, weight_type, stored)


def _refresh(name: str) -> None:
    _download(name, "config.json")
    for file in (INDEX, checkpoint.QUANTISATION):
        with suppress(errors.HfHubHTTPError):  # the model lacks it, for which a mirror says 403
            _download(name, file)
    with suppress(errors.HfHubHTTPError):
        _size_file(name).write_text(str(_size_of(name, SINGLE_FILE)))


def _download(name: str, file: str) -> None:
    text.check_size(_size_of(name, file), f"the {file} of {name}")
    hf.hf_hub_download(name, file)


def _size_of(name: str, file: str) -> int:
    return hf.get_hf_file_metadata(hf.hf_hub_url(name, file), timeout=_TIMEOUT_SECONDS).size or 0


def _size_file(name: str) -> Path:
    return hf.cached_assets_path("llmspeed_lab", name) / f"{SINGLE_FILE}.size"


def _explained(failure: BaseException | None) -> str:
    if isinstance(failure, errors.RemoteEntryNotFoundError):
        return (
            "has no config.json: give one of its GGUF files, or name the model that it was made "
            "from, followed by a type such as ':q4_k_m'"
        )
    status = failure.response.status_code if isinstance(failure, errors.HfHubHTTPError) else None
    if status in (401, 403, 404):
        return (
            f"is not a file here, and Hugging Face does not give it out (HTTP {status}): check "
            "the name, and for a gated or private model run `hf auth login`"
        )
    return (
        f"is not a file here, and Hugging Face cannot be reached ({type(failure).__name__}): give "
        "a config.json, a GGUF file or a preset"
    )
