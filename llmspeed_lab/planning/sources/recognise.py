"""Tells what kind of thing the `model` argument is. A file is judged by its content."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from llmspeed_lab.checks import label
from llmspeed_lab.errors import InputError
from llmspeed_lab.hub_names import hub_name
from llmspeed_lab.planning.model import Model
from llmspeed_lab.planning.sources import checkpoint, gguf_file, log, text
from llmspeed_lab.planning.sources.presets import PRESET_QUANTISATION, PRESETS
from llmspeed_lab.planning.weight_types import as_weight_type, quantised

Source = str | os.PathLike[str] | Mapping[str, Any] | bytes

_TYPE_AFTER_NAME = re.compile(r"(.{2,}):(\w+)")
_TYPE_AFTER_TEXT = re.compile(r"[}`\s]:((?:i?q|b?f)\d\w*)$", re.IGNORECASE)
_LONGEST_NAME = 4096


def read_model(source: Source, weights: str | None = None) -> Model:
    """`weights` is a type to quantise them to. It overrules one that ends the source."""
    try:
        return _read(source, None if weights is None else as_weight_type(weights))
    except OSError as error:
        where = label(str(error.filename or "the model"))
        raise InputError(f"cannot read {where}: {error.strerror or error}") from None


def _read(source: Source, weights: str | None) -> Model:
    if isinstance(source, Mapping):
        return checkpoint.from_config(source, "the config", weights)
    if isinstance(source, os.PathLike):
        return _from_path(Path(source), weights)
    if isinstance(source, bytes):
        return _from_text(text.decode(source, "the text"), weights)
    if not isinstance(source, str):
        raise InputError(
            f"model is a {type(source).__name__}, but must be a name, a path, a log's text or a "
            "config's dict"
        )
    text.check_size(len(source), "the text")
    name = source.strip().strip("\"'")  # Windows copies a path with quotes around it
    if "\n" in name or "\r" in name or len(name) > _LONGEST_NAME:
        return _from_text(source, weights)
    if not _exists(name):
        if "{" in name or log.is_log(name):
            return _from_text(source, weights)
        if split := _TYPE_AFTER_NAME.fullmatch(name):
            name, weights = split[1], weights or as_weight_type(split[2])
    return _from_name(name, weights)


def _from_name(name: str, weights: str | None) -> Model:
    if (preset := name.lower()) in PRESETS:
        return checkpoint.from_config(PRESETS[preset], preset, weights or PRESET_QUANTISATION)
    if "/" in (on_hub := hub_name(name) or ""):
        from llmspeed_lab.planning.sources import hub  # its client is slow to import

        return hub.read(on_hub, weights)
    if name and not on_hub:
        return _from_path(Path(name), weights)
    raise InputError(
        f"model is '{label(name)}', which is not a file, a folder, a Hugging Face name "
        f"(owner/model) or a preset; the presets are {', '.join(PRESETS)}"
    )


def _exists(name: str) -> bool:
    return bool(name) and "\0" not in name and os.path.exists(os.path.expanduser(name))


def _from_path(path: Path, weights: str | None) -> Model:
    if not _exists(str(path)):
        raise InputError(f"there is no file or folder {label(str(path))}")
    path = Path(os.path.expanduser(path))
    if path.is_dir():
        config = path / "config.json"
        path = config if config.exists() else gguf_file.only_model_in(path)
    if gguf_file.is_gguf(path):
        return quantised(gguf_file.read(path), weights)
    return _from_text(text.read(path), weights, path)


def _from_text(content: str, weights: str | None, path: Path | None = None) -> Model:
    origin = label(str(path)) if path else "the text"
    content = text.cleaned(content)
    if not content.strip():
        raise InputError(f"{origin} is empty")
    if not weights and (suffix := _TYPE_AFTER_TEXT.search(content.rstrip()[-100:])):
        weights = as_weight_type(suffix[1])
    # A few stray entries around a config do not make it a log.
    logged = log.is_log(content)
    config = None if logged and log.ARCH.search(content) else text.config_in(content, origin)
    if config is None and logged:
        return quantised(log.read(content), weights)
    if config is None:
        raise InputError(f"{origin} is not a config.json, a GGUF file or a llama.cpp log")
    if path and path.name == "config.json":  # no other is taken to belong to the files beside it
        return checkpoint.with_files(config, path.parent, origin, weights)
    return checkpoint.from_config(config, origin if path else "the config", weights)
