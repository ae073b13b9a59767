"""Bytes as text, however an editor or a shell saved them."""

import io
import json


def as_text(data: bytes) -> str:
    """UTF-8, -16 or -32, with any line ends. A byte that is none of these becomes U+FFFD."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "replace").read()
