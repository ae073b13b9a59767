"""A GGUF file's tokenizer, built with `tokenizers` to give the ids that llama.cpp gives.

transformers reads such files too, but splits the text of some vocabularies in another way.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

from llmspeed_lab.checks import brief
from llmspeed_lab.engine.checkpoint import WITHOUT_TOKENIZER, reading
from llmspeed_lab.errors import InputError
from llmspeed_lab.models.registration import import_transformers

_PREFIX = "tokenizer.ggml."
_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4  # of a token's types
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # as SentencePiece writes it
_BAR = "\N{FULLWIDTH VERTICAL LINE}"
# A file names one end token, and a chat model often has more. llama.cpp knows them by their text.
_ENDINGS = {
    *("<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>"),
    *("<|end|>", "<EOT>", f"<{_BAR}end{_SPACE}of{_SPACE}sentence{_BAR}>"),
}


class _Splitting(NamedTuple):
    """How a byte-level vocabulary divides text into words, which are then merged each by itself."""

    patterns: tuple[str, ...]
    whole_words: bool = False  # a word that is a token is taken as it is
    adds_bos: bool = False  # unless the file says


_SHORT_FORMS, _SPACES = r"'s|'t|'re|'ve|'m|'ll|'d", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_LEAD, _SIGNS = r"[^\r\n\p{L}\p{N}]?", r" ?[^\s\p{L}\p{N}]+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_GPT2 = rf"{_SHORT_FORMS}| ?\p{{L}}+| ?\p{{N}}+|{_SIGNS}|\s+(?!\S)"
_QWEN2, _LLAMA3 = (
    rf"(?i:{_SHORT_FORMS})|{_LEAD}\p{{L}}+|{digits}|{_SIGNS}[\r\n]*|{_SPACES}"
    for digits in (r"\p{N}", r"\p{N}{1,3}")
)
_TEKKEN = rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}|{_SIGNS}[\r\n/]*|{_SPACES}"
_CJK = r"[\x{4E00}-\x{9FA5}\x{0800}-\x{4E00}\x{AC00}-\x{D7FF}]+"
_SPLITTINGS = {
    name: splitting
    for names, splitting in {
        "llama-bpe llama3 llama-v3 falcon3": _Splitting((_LLAMA3,), True, True),
        "smaug-bpe dbrx": _Splitting((_LLAMA3,)),
        "qwen2 deepseek-r1-qwen megrez": _Splitting((_QWEN2,)),
        "smollm starcoder refact command-r minerva-7b": _Splitting((r"\p{N}", _GPT2)),
        "gpt-2 olmo mpt": _Splitting((_GPT2,)),
        "tekken": _Splitting((_TEKKEN,), True, True),
        "deepseek-coder": _Splitting((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _CJK, r"\p{N}")),
    }.items()
    for name in names.split()
}


class Vocabulary:
    def __init__(self, values: Mapping[str, Any], origin: str) -> None:
        own = {key: value for key, value in values.items() if key.startswith(_PREFIX)}
        self._values = {key.removeprefix(_PREFIX): value for key, value in own.items()}
        self._chat_template, self._origin = values.get("tokenizer.chat_template"), origin
        tokens = self._values.get("tokens")
        self._tokens: list[str] = tokens if isinstance(tokens, list) else []
        self._is_sentencepiece = self._values.get("model") == "llama"
        self._endings = _ENDINGS | {"</s>"} if self._is_sentencepiece else _ENDINGS  # else HTML

    def end_tokens(self) -> frozenset[int]:
        named = (self._special_id(role) for role in ("eos", "eot", "eom"))
        known = (index for index, token in enumerate(self._tokens) if token in self._endings)
        return frozenset(index for index in (*named, *known) if index is not None)

    def tokenizer(self) -> Any:
        self._check()
        transformers = import_transformers()
        roles = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown"}
        with reading(f"the tokenizer of {self._origin}", f"; {WITHOUT_TOKENIZER}"):
            built = self._sentencepiece() if self._is_sentencepiece else self._byte_level()
            self._add_whole_tokens(built)
            self._add_ends(built)
            return transformers.PreTrainedTokenizerFast(
                tokenizer_object=built,
                chat_template=self._chat_template,
                **{name: self._special(role) for name, role in roles.items()},
            )

    def _check(self) -> None:
        if not self._tokens:
            raise InputError(f"{self._origin} has no tokenizer: {WITHOUT_TOKENIZER}")
        if not self._is_sentencepiece:
            if self._values.get("model") != "gpt2":
                self._refuse("model")
            if str(self._values.get("pre")) not in _SPLITTINGS:
                self._refuse("pre")
        for key, value in self._values.items():
            if value and key.startswith(("normalizer.", "metaspace", "remove_extra_whitespaces")):
                self._refuse(key)

    def _byte_level(self) -> Any:
        from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

        splitting = _SPLITTINGS[self._values["pre"]]
        merges = [tuple(merge.split(" ")) for merge in self._values["merges"]]
        built = Tokenizer(models.BPE(self._ids(), merges, ignore_merges=splitting.whole_words))
        splits = [pre_tokenizers.Split(Regex(each), "isolated") for each in splitting.patterns]
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        built.pre_tokenizer = pre_tokenizers.Sequence([*splits, as_bytes])
        built.decoder = decoders.ByteLevel()
        return built

    def _sentencepiece(self) -> Any:
        """It lists no merges: any two pieces that make a third are one, in the order of scores."""
        from tokenizers import Tokenizer, decoders, models, normalizers

        ids, scores = self._ids(), self._values["scores"]
        merges = [
            (token[:cut], token[cut:])
            for token in sorted(ids, key=lambda token: -scores[ids[token]])
            for cut in range(1, len(token))
            if token[:cut] in ids and token[cut:] in ids
        ]
        unknown, prefix = self._special("unknown"), self._values.get("add_space_prefix", True)
        built = Tokenizer(models.BPE(ids, merges, unk_token=unknown, byte_fallback=True))
        spaces = [normalizers.Prepend(_SPACE)] * prefix + [normalizers.Replace(" ", _SPACE)]
        built.normalizer = normalizers.Sequence(spaces)
        to_text = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
        built.decoder = decoders.Sequence(to_text + [decoders.Strip(" ", 1)] * prefix)
        return built

    def _add_whole_tokens(self, built: Any) -> None:
        """Those that are looked for in the text before it is split."""
        from tokenizers import AddedToken

        kinds = self._values.get("token_type") or [0] * len(self._tokens)
        built.add_tokens(
            [
                AddedToken(token, normalized=False, special=is_special)
                for token, kind in zip(self._tokens, kinds, strict=True)
                if (is_special := kind in (_UNKNOWN, _CONTROL) or token in self._endings)
                or kind == _USER_DEFINED
            ]
        )

    def _add_ends(self, built: Any) -> None:
        from tokenizers.processors import TemplateProcessing

        adds_bos = self._is_sentencepiece or _SPLITTINGS[self._values["pre"]].adds_bos
        ends = {
            role: index
            for role, usual in (("bos", adds_bos), ("eos", False))
            if self._values.get(f"add_{role}_token", usual)
            and (index := self._special_id(role)) is not None
        }
        built.post_processor = TemplateProcessing(
            single=["bos"] * ("bos" in ends) + ["$A"] + ["eos"] * ("eos" in ends),
            special_tokens=[
                {"id": role, "ids": [index], "tokens": [self._tokens[index]]}
                for role, index in ends.items()
            ],
        )

    def _ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self._tokens)}

    def _special_id(self, role: str) -> int | None:
        usual = {"unknown": 0, "bos": 1, "eos": 2} if self._is_sentencepiece else {}
        index = self._values.get(f"{role}_token_id", usual.get(role))
        return index if isinstance(index, int) and 0 <= index < len(self._tokens) else None

    def _special(self, role: str) -> str | None:
        return None if (index := self._special_id(role)) is None else self._tokens[index]

    def _refuse(self, key: str) -> NoReturn:
        raise InputError(
            f"{_PREFIX}{key} in {self._origin} is {brief(self._values.get(key))}, which the engine "
            f"does not implement: {WITHOUT_TOKENIZER}"
        )
