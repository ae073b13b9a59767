"""`lab.Engine`: checks what a user asks for, and turns text into tokens and back."""

import functools
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch

from llmspeed_lab.checks import brief, whole
from llmspeed_lab.engine.decoder import Decoder
from llmspeed_lab.engine.fit import check_emulable, fitted
from llmspeed_lab.engine.modes import own_modes
from llmspeed_lab.engine.placement import choose_dtype, choose_rung, choose_target
from llmspeed_lab.engine.sources import Loaded, open_checkpoint
from llmspeed_lab.engine.text import TextStream
from llmspeed_lab.engine.weights import Weights
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.rows import Sampling
from llmspeed_lab.planning.engine.footprint import MOST_TOKENS, checked_setup


class Engine:
    """Generates text on the lab's kernels alone.

    Args:
        model: A transformers model, whose weights are copied; a name on Hugging Face; a folder of
            safetensors; or a GGUF file. Llama, SmolLM2, Mistral, Qwen2 or Qwen3.
        n_ctx: The most tokens in a sequence, its prompt included.
        batch: The most sequences at once, up to 64.
        kv_type: "f16" for a cache in the model's 16-bit type, or "fp8".
        weights: "Q8_0", "Q4_0", "Q4_K" or "Q6_K", to quantise the linear layers as they load.
        dtype: float16 or bfloat16. By default the model's own, or the nearest that runs here.
        device: By default the GPU, or without one the CPU and its emulator.
        stage: A rung, such as "token/graph". By default the fastest that runs here.
        tunables: Those of the rung.
    """

    def __init__(
        self,
        model: Any,
        n_ctx: int = 4096,
        *,
        batch: int = 1,
        kv_type: str = "f16",
        weights: str | None = None,
        dtype: torch.dtype | str | None = None,
        device: torch.device | str | int | None = None,
        stage: Any = None,
        **tunables: int,
    ) -> None:
        setup = checked_setup(n_ctx, batch, kv_type, weights)
        self.n_ctx, self.batch = setup.n_ctx, setup.batch
        is_loaded = isinstance(model, Weights)  # a benchmark's engines share one copy
        target = choose_target(model.norm.device if is_loaded else device)
        checkpoint = Loaded(model) if is_loaded else open_checkpoint(model)
        self.device, self.dtype = target.device, choose_dtype(dtype, checkpoint.dtype, target)
        self.stage = choose_rung(stage, self.dtype, target)
        overrides = self.stage.check_tunables(tunables)
        self.name, self.config = checkpoint.name, checkpoint.config
        window = self.config.window
        if self.config.window_is_unclear and window is not None and window < self.n_ctx:
            raise InputError(
                f"the model's sliding_window is {window}, but it does not say which layers have "
                f"that window: pass n_ctx={window} or less"
            )
        needs = None if is_loaded else fitted(self.name, checkpoint.matrices, setup, self.device)
        if needs and target.emulated:
            check_emulable(self.name, self.config)
        if checkpoint.untie():  # only now, so that what cannot fit anyway is never downloaded
            self.config = checkpoint.config
            needs = fitted(self.name, checkpoint.matrices, setup, self.device)

        with own_modes(self.device):
            loaded = checkpoint.load(self.dtype, self.device, setup.weights)
        self.end_tokens, self._load_tokenizer = checkpoint.end_tokens(), checkpoint.load_tokenizer
        self.bytes_per_token = loaded.bytes_per_token
        self._decoder = Decoder(loaded, self.stage, self.n_ctx, self.batch, kv_type, overrides)
        if needs:
            self._decoder.keep_to(needs)
        self._one_call_at_a_time = threading.Lock()

    def __repr__(self) -> str:
        return f"<Engine for {self.name}: {self.stage.name}, {self.dtype} on {self.device}>"

    @functools.cached_property
    def tokenizer(self) -> Any:
        """The model's own, loaded when text first needs it. It may be replaced."""
        return self._load_tokenizer()

    def generate(
        self,
        prompt: Any,
        max_new_tokens: int = 64,
        *,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int | None = None,
        stop_at_eos: bool = True,
    ) -> Any:
        """What follows the prompt: a str for a str, ids for ids, and a list for a list of either.

        Ids end with the end token, if one came. The sampling's arguments are those of `sample`, and
        without a `seed`, `torch.manual_seed` decides.
        """
        given, is_batch = _as_batch(prompt)
        sampling = Sampling(temperature, top_k, top_p)
        steps = self._pieces(given, max_new_tokens, sampling, seed, stop_at_eos)
        with self._one_call_at_a_time:
            columns = list(zip(*steps, strict=True)) or [()] * len(given)
        pieces = [[piece for piece in column if piece is not None] for column in columns]
        results = [
            "".join(own) if isinstance(each, str) else own
            for each, own in zip(given, pieces, strict=True)
        ]
        return results if is_batch else results[0]

    def stream(
        self,
        prompt: Any,
        max_new_tokens: int = 64,
        *,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int | None = None,
        stop_at_eos: bool = True,
    ) -> Iterator[Any]:
        """`generate`, token by token: pieces of text for a str, and ints for ids.

        A batch gives a list at each step, with None for a sequence that has ended. A later call on
        the engine ends the stream, with an error.
        """
        given, is_batch = _as_batch(prompt)
        sampling = Sampling(temperature, top_k, top_p)
        steps = self._pieces(given, max_new_tokens, sampling, seed, stop_at_eos)
        return (step if is_batch else step[0] for step in self._in_turns(steps))

    def logits(self, ids: Any, prefill: int = 1) -> torch.Tensor:
        """Float32 [len(ids), V]: `prefill` ids as a prompt, and a decoding step for each other."""
        checked = self._checked_ids("ids", _as_list(ids), new_tokens=0)
        with self._one_call_at_a_time:
            return self._decoder.logits(checked, whole("prefill", prefill, 1, len(checked)))

    def _pieces(
        self, given: list[Any], count: Any, sampling: Sampling, seed: Any, stop_at_eos: bool
    ) -> Iterator[list[Any]]:
        """Checks everything now, and leaves the work to whoever iterates."""
        count, sampling = whole("max_new_tokens", count, 0, MOST_TOKENS), sampling.checked()
        if len(given) > self.batch:
            raise InputError(
                f"there are {len(given)} prompts, but the engine was made with batch={self.batch}"
            )
        names = [f"prompt {i}" for i in range(len(given))] if len(given) > 1 else ["the prompt"]
        prompts = [
            self._checked_ids(name, self._encoded(each), count)
            for name, each in zip(names, given, strict=True)
        ]
        if seed is None:
            seed = int(torch.randint(2**63 - 1, (), device="cpu")) if sampling.temperature else 0
        seed = whole("seed", seed, -(2**63), 2**64 - 1) % 2**63
        texts = [
            TextStream(self.tokenizer, ids) if isinstance(each, str) else None
            for each, ids in zip(given, prompts, strict=True)
        ]
        steps = self._decoder.generate(prompts, count, sampling, seed)
        return _until_ended(steps, count, texts, self.end_tokens if stop_at_eos else frozenset())

    def _in_turns(self, steps: Iterator[list[Any]]) -> Iterator[list[Any]]:
        while True:
            with self._one_call_at_a_time:
                step = next(steps, None)
            if step is None:
                return
            yield step

    def _encoded(self, prompt: Any) -> Any:
        if not isinstance(prompt, str):
            return prompt
        try:
            prompt.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"the prompt is not valid text: {error}") from None
        return self.tokenizer.encode(prompt) if prompt else []

    def _checked_ids(self, name: str, ids: Any, new_tokens: int) -> list[int]:
        if not isinstance(ids, list):
            raise InputError(f"{name} is {brief(ids)}, but must be a list of token ids")
        if not ids:
            raise InputError(f"{name} is empty, but needs at least one token")
        if len(ids) + new_tokens > self.n_ctx:
            more = f", and {new_tokens:,} are to follow" * bool(new_tokens)
            raise InputError(f"{name} has {len(ids):,} tokens{more}, but n_ctx is {self.n_ctx:,}")
        last = self.config.vocabulary - 1
        if set(map(type, ids)) == {int} and min(ids) >= 0 and max(ids) <= last:
            return ids
        return [whole(f"a vocabulary id in {name}", x, 0, last) for x in ids]


def _as_list(value: Any) -> Any:
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.tolist()
    return list(value) if isinstance(value, list | tuple | range) else value


def _as_batch(prompt: Any) -> tuple[list[Any], bool]:
    prompt = _as_list(prompt)
    if isinstance(prompt, list) and prompt and isinstance(_as_list(prompt[0]), str | list):
        return [_as_list(each) for each in prompt], True
    return [prompt], False


def _until_ended(
    steps: Generator[list[int], None, None],
    count: int,
    texts: Sequence[TextStream | None],
    end_tokens: frozenset[int],
) -> Iterator[list[Any]]:
    running = set(range(len(texts)))
    with closing(steps):
        for step, tokens in enumerate(steps, start=1):
            pieces: list[Any] = [None] * len(tokens)
            for sequence in sorted(running):
                token, text = tokens[sequence], texts[sequence]
                pieces[sequence] = text.add(token) if text else token
                if token in end_tokens or step == count:
                    running.remove(sequence)
                    if text:
                        pieces[sequence] += text.flush()
            yield pieces
            if not running:
                return
