"""The loop: a prompt, and then step after step. It knows token ids, and nothing of text."""

import functools
from collections.abc import Generator, Sequence
from dataclasses import replace

import torch

from llmspeed_lab.core.stage import Overrides
from llmspeed_lab.engine.allocation import Segment, cache_segments
from llmspeed_lab.engine.forward import linear
from llmspeed_lab.engine.kernels.advance import advance
from llmspeed_lab.engine.modes import own_modes
from llmspeed_lab.engine.prompts import Prompt, chunks_of, read_chunk
from llmspeed_lab.engine.replay import Work, build_ahead, sharing_memory
from llmspeed_lab.engine.rung import Rung
from llmspeed_lab.engine.state import Batch, Tokens, empty_cache, rope_table
from llmspeed_lab.engine.weights import Weights
from llmspeed_lab.errors import InputError, KernelError
from llmspeed_lab.families.rows import SAMPLE, Sampling
from llmspeed_lab.jit.kernel import synchronize
from llmspeed_lab.planning.engine.footprint import CHUNKS, COUNTERS, Needs, Setup, state_bytes
from llmspeed_lab.planning.engine.segments import Scratch

_LEAST_REACH = 256
_MOST_RECORDINGS = 16
_GREEDY = Sampling(0.0)


class Decoder:
    """A model with room for `batch` sequences of `n_ctx` tokens. Its caller checks the prompts."""

    def __init__(
        self,
        weights: Weights,
        rung: Rung,
        n_ctx: int,
        batch: int = 1,
        kv_type: str = "f16",
        overrides: Overrides = (),
    ) -> None:
        self.weights, self.rung, self.n_ctx, self._overrides = weights, rung, n_ctx, overrides
        config, dtype, self.device = weights.config, weights.norm.dtype, weights.norm.device
        self.chunk_tokens = CHUNKS[0]  # of a prompt
        self._step_scratch = Scratch(0, 0)
        self._on_gpu = self.device.type == "cuda"
        with own_modes(self.device):
            room = Segment(state_bytes(config, Setup(n_ctx, batch, kv_type)), self.device)
            self._cache = empty_cache(config, batch, n_ctx, kv_type, dtype, room)
            self._rope = rope_table(config, n_ctx, room)
            self._logits = room.take((batch, config.vocabulary), torch.float32)
            # By sequence: token, own number, position, length and step. Then the seed.
            self._counters = room.take((COUNTERS, batch), torch.int64).zero_()
            self._history = torch.zeros(
                n_ctx, batch, dtype=torch.int64, device="cpu", pin_memory=self._on_gpu
            )
        self._steps: dict[tuple[int, int, Sampling], Work] = {}
        self._built: set[int] = set()
        self._latest_call = object()

    def keep_to(self, needs: Needs) -> None:
        """Takes the plan's chunks, and its room for temporaries."""
        self.chunk_tokens, self._step_scratch = needs.chunk_tokens, needs.step_scratch
        cache_segments(needs.scratch, self.device)

    def generate(
        self, prompts: Sequence[Prompt], count: int, sampling: Sampling = _GREEDY, seed: int = 0
    ) -> Generator[list[int], None, None]:
        """`count` times, a new token for each prompt."""
        call = self._latest_call = object()
        size, longest = len(prompts), max(map(len, prompts))
        try:
            for step in range(count):
                if self._latest_call is not call:
                    raise InputError("a later call on this engine has taken over its cache")
                with own_modes(self.device):
                    if step == 0:
                        logits = self._first_tokens(prompts, sampling, seed)
                    elif not self._on_gpu:
                        logits = self._step(size, longest + step, sampling)
                    if self._on_gpu:  # it works on the next token while the host takes this one
                        done = torch.cuda.current_stream().record_event()
                        if step + 1 < count:
                            logits = self._step(size, longest + step + 1, sampling)
                        done.synchronize()
                tokens = self._history[step, :size].tolist()
                if 0 in tokens:  # which is what sampling makes of NaN
                    _check_finite(logits)
                yield tokens
        finally:
            self._finish()

    def logits(self, ids: Prompt, prefill: int) -> torch.Tensor:
        """After each of `ids`: the first `prefill` as a prompt, and then a step for each other."""
        self._latest_call = object()
        with own_modes(self.device):
            shape = (len(ids), self.weights.config.vocabulary)
            logits = torch.empty(shape, dtype=torch.float32, device=self.device)
            prompts = [ids[:prefill]]
            self._build_for(prompts)
            for chunk in chunks_of(prompts, self.chunk_tokens):
                x = read_chunk(self.weights, self._cache, self._rope, prompts, chunk)
                linear(x, self.weights.head, logits[chunk[0].start : chunk[0].stop])
                del x
            self._set_counters([prefill], 0)
            for position in range(prefill, len(ids)):
                self._counters[0, 0].fill_(ids[position])
                logits[position] = self._step(1, position + 1, _GREEDY)[0]
            self._finish()
        return logits

    def _first_tokens(
        self, prompts: Sequence[Prompt], sampling: Sampling, seed: int
    ) -> torch.Tensor:
        self._build_for(prompts)
        self._set_counters([len(prompt) - 1 for prompt in prompts], seed)
        last = self.weights.norm.new_empty(len(prompts), self.weights.config.hidden)
        for chunk in chunks_of(prompts, self.chunk_tokens):
            x = read_chunk(self.weights, self._cache, self._rope, prompts, chunk)
            for span in chunk:
                last[span.sequence] = x[span.rows.stop - 1]
            del x  # or it would lie in the middle of the next chunk's room
        batch = self._batch(len(last))
        logits = linear(last, self.weights.head, batch.logits)
        return _choose(logits, batch, sampling, self._history)

    def _step(self, size: int, longest: int, sampling: Sampling) -> torch.Tensor:
        """Returns its logits. A recorded step serves all lengths up to the next power of two."""
        reach = min(max(1 << (longest - 1).bit_length(), _LEAST_REACH), self.n_ctx)
        if repeat := self._steps.get(key := (size, reach, sampling)):
            return repeat()
        step = self._step_of(self.weights, self._batch(size, reach), sampling)
        logits = step()
        if len(self._steps) == _MOST_RECORDINGS:
            self._finish()
            del self._steps[next(iter(self._steps))]
        with sharing_memory(next(iter(self._steps.values()), None)):
            work = functools.partial(_in_scratch, step, self._step_scratch, self.device)
            self._steps[key] = self.rung.repeatable(work, self.device)
        return logits

    def _step_of(self, weights: Weights, batch: Batch, sampling: Sampling) -> Work:
        """It does not hold on to `self`, so that dropping an engine frees its memory at once."""
        rung, overrides, history = self.rung, self._overrides, self._history
        return lambda: _choose(rung.logits(weights, batch, overrides), batch, sampling, history)

    def _batch(self, size: int, reach: int = 0) -> Batch:
        *tokens, lengths, steps, seed = self._counters[:, :size]
        cache = tuple(each.part(slice(size), slice(reach)) for each in self._cache if reach)
        logits = self._logits[:size]
        return Batch(Tokens(*tokens), lengths, steps, seed[:1], cache, self._rope, logits)

    def _set_counters(self, positions: Sequence[int], seed: int) -> None:
        rows = [[0, number, at, at + 1, 0, seed] for number, at in enumerate(positions)]
        self._counters[:, : len(rows)] = torch.tensor(rows, device="cpu").t()

    def _build_for(self, prompts: Sequence[Prompt]) -> None:
        """One layer launches the kernels that all do."""
        if len(prompts) in self._built:
            return
        layer = replace(self.weights, layers=self.weights.layers[:1])
        batch = self._batch(len(prompts), min(_LEAST_REACH, self.n_ctx))

        def rehearse() -> None:
            chunk = next(chunks_of(prompts, self.chunk_tokens))
            read_chunk(layer, self._cache[:1], self._rope, prompts, chunk)
            self._step_of(layer, replace(batch, cache=batch.cache[:1]), _GREEDY)()

        self._set_counters([0] * len(prompts), 0)
        build_ahead(rehearse)
        self._built.add(len(prompts))

    def _finish(self) -> None:
        """The next call may come on another stream."""
        synchronize(self.device)


def _in_scratch(step: Work, scratch: Scratch, device: torch.device) -> torch.Tensor:
    """Recordings have a pool of their own, which can be given segments only while one is made."""
    cache_segments(scratch, device)
    return step()


def _choose(
    logits: torch.Tensor, batch: Batch, sampling: Sampling, history: torch.Tensor
) -> torch.Tensor:
    SAMPLE.into(batch.tokens.ids, logits, sampling, batch.seed, batch.steps)
    advance(batch, history)
    return logits


def _check_finite(logits: torch.Tensor) -> None:
    if not all(end.isfinite() for end in logits.aminmax()):  # which needs no copy of them
        raise KernelError(
            "the model's logits are not finite. If it runs in float16, which ends at 65,504, "
            "its activations may need dtype=torch.bfloat16"
        )
