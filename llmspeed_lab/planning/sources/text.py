"""Text as people save and paste it."""

import json
import re
from pathlib import Path
from typing import Any

from llmspeed_lab.checks import label
from llmspeed_lab.errors import InputError
from llmspeed_lab.saved_text import as_text

MAX_TEXT_BYTES = 32 * 2**20
_MOST_OBJECTS = 100  # that are looked at, in the text around a config

# A colour code, also as it looks once its escape character has been lost or spelled out.
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]|(?:\^\[|␛|\\u001b|#033)?\[[0-9;]{1,32}m")
_REPLACEMENTS = {
    "\r\n": "\n",
    "\r": "\n",
    "\ufeff": "",
    "\u200b": "",
    "\xa0": " ",
    "\t": " ",
    "\\_": "_",  # as Markdown escapes it
}
_OBJECT = re.compile(r'\{[^"{}]{0,200}"[\w.-]{1,100}" *:')
_CONFIG_KEYS = {"model_type", "architectures", "hidden_size", "num_hidden_layers", "text_config"}


def check_size(size: int, origin: str) -> None:
    if size > MAX_TEXT_BYTES:
        raise InputError(
            f"{origin} is over {MAX_TEXT_BYTES >> 20} MiB, the most for a config or a log"
        )


def read(path: Path) -> str:
    with path.open("rb") as file:  # a pipe has no size to ask for
        return decode(file.read(MAX_TEXT_BYTES + 1), label(str(path)))


def decode(data: bytes, origin: str) -> str:
    check_size(len(data), origin)
    return as_text(data)


def cleaned(text: str) -> str:
    for old, new in _REPLACEMENTS.items():
        text = text.replace(old, new)
    return _COLOUR.sub("", text)


def config_in(text: str, origin: str) -> dict[str, Any] | None:
    """The first JSON object that looks like a model's config, whatever stands around it."""
    position, trimmed = 0, False
    for _ in range(_MOST_OBJECTS):
        if (opening := _OBJECT.search(text, position)) is None:
            break
        start = opening.start()
        try:
            found, position = json.JSONDecoder().raw_decode(text, start)
        except json.JSONDecodeError as error:
            if trimmed:  # to go on would take an object that is nested in it for the whole
                raise InputError(f"{origin} is not valid JSON: {error}") from None
            # What precedes the brace, such as "> " or a line number, may precede every line.
            margin = start - text.rfind("\n", 0, start) - 1
            text, trimmed = text[:start] + re.sub(f"\n.{{0,{margin}}}", "\n", text[start:]), True
            continue
        except (ValueError, RecursionError):
            raise InputError(f"{origin} has a number too long or nesting too deep") from None
        if _CONFIG_KEYS & found.keys():
            return dict(found)
    return None
