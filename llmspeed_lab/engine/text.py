"""Turns tokens into text as they arrive."""

from collections.abc import Sequence
from typing import Any

_UNFINISHED = "\N{REPLACEMENT CHARACTER}"


class TextStream:
    """A token may hold only some bytes of a character, which then waits for the rest."""

    def __init__(self, tokenizer: Any, prompt: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        # What came before is decoded along, or a tokenizer may drop the space before a word.
        self._shown = list(prompt)
        self._waiting: list[int] = []

    def add(self, token: int) -> str:
        self._waiting.append(token)
        piece = self._pending()
        return "" if not piece or piece.endswith(_UNFINISHED) else self.flush()

    def flush(self) -> str:
        piece = self._pending()
        self._shown, self._waiting = self._waiting or self._shown, []
        return piece

    def _pending(self) -> str:
        return self._decode(self._shown + self._waiting)[len(self._decode(self._shown)) :]

    def _decode(self, ids: list[int]) -> str:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return str(self._tokenizer.decode(ids, **options))
