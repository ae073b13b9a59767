"""Which names may be sent to Hugging Face. What is plainly a local path stays local."""

import os
import re

_PAGE = re.compile(r"https://(?:huggingface|hf)\.co/")
_NAME = re.compile(r"(\w[\w.-]*)(?:/\w[\w.-]*)?", re.ASCII)
_FILE_SUFFIXES = (".bin", ".gguf", ".json", ".log", ".safetensors", ".txt")


def hub_name(source: str | os.PathLike[str]) -> str | None:
    """The name to ask the hub for, or None if `source` is a path, be it a mistyped one.

    A path is a `Path`, whatever has not the form of `model` or `owner/model`, whatever ends like a
    file, and whatever begins with something that exists here. The address of a model's page is
    never one, which is the way to a model whose owner has the name of a folder here.
    """
    if not isinstance(source, str):
        return None
    if page := _PAGE.match(source):
        name = _NAME.match(source, page.end())
        return name[0] if name else None
    name = _NAME.fullmatch(source)
    if name is None or source.lower().endswith(_FILE_SUFFIXES) or os.path.lexists(name[1]):
        return None
    return source
