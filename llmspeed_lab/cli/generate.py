"""The `generate` command."""

import itertools
import re
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import torch
import typer

from llmspeed_lab.engine import Engine, Sampling
from llmspeed_lab.engine.text import TextStream
from llmspeed_lab.errors import InputError
from llmspeed_lab.measure.timing import give_memory_back
from llmspeed_lab.measure.wall_clock import read_bytes_per_ms
from llmspeed_lab.progress import reporting_to
from llmspeed_lab.units import format_bytes, rounded

# Control codes but the tab and the newline, and the marks that reverse the direction of text.
_STEERING = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def generate(
    model: Annotated[
        str, typer.Argument(help="A Hugging Face name, a checkpoint's folder or a GGUF file.")
    ],
    prompt: Annotated[str, typer.Argument(help="The text to continue. With -, standard input.")],
    chat: Annotated[
        bool, typer.Option("--chat", help="Send it as a message, in the model's chat template.")
    ] = False,
    max_new_tokens: Annotated[int, typer.Option(min=1, help="Unless the text ends first.")] = 256,
    temperature: Annotated[float, typer.Option(help="At 0, always the likeliest token.")] = 0.0,
    top_k: Annotated[int, typer.Option(help="Draw among the k likeliest; 0 for all.")] = 0,
    top_p: Annotated[float, typer.Option(help="Among the likeliest that add up to p.")] = 1.0,
    seed: Annotated[int | None, typer.Option(help="For the same draws again.")] = None,
    ctx: Annotated[int, typer.Option(min=1, help="n_ctx: the most tokens in all.")] = 4096,
    kv_type: Annotated[str, typer.Option(help="The cache's type: f16 or fp8.")] = "f16",
    weights: Annotated[
        str | None, typer.Option(help="A type to quantise them to: Q8_0, Q6_K, Q4_K or Q4_0.")
    ] = None,
    dtype: Annotated[str | None, typer.Option(help="fp16 or bf16; by default its own.")] = None,
    device: Annotated[str | None, typer.Option(help="Such as cuda:1, or cpu.")] = None,
    stage: Annotated[
        str | None, typer.Option(help="A token/ stage; by default the fastest.")
    ] = None,
) -> None:
    """Stream a model's text from the lab's kernels, and say how near the limit it came."""
    sampling = Sampling(temperature, top_k, top_p).checked()
    text = _text_of(prompt)
    engine = Engine(
        model, ctx, kv_type=kv_type, weights=weights, dtype=dtype, device=device, stage=stage
    )
    ids = _as_message(engine, text) if chat else engine.tokenizer.encode(text)
    tokens = engine.stream(ids, max_new_tokens, seed=seed, **sampling._asdict())
    arrivals = _print_as_they_come(tokens, TextStream(engine.tokenizer, ids))

    rung, place, size = engine.stage.name, engine.device, engine.bytes_per_token
    del engine, tokens  # measuring the bandwidth takes memory
    print(f"{rung}: {_speed(arrivals, size, place)}", file=sys.stderr)


def _text_of(prompt: str) -> str:
    """Checked before a model is downloaded for it."""
    try:
        text = sys.stdin.read() if prompt == "-" else prompt
        text.encode()
    except UnicodeError as error:
        raise InputError(f"the prompt is not valid text: {error}") from None
    if not text:
        raise InputError("the prompt is empty")
    return text


def _as_message(engine: Engine, text: str) -> Any:
    tokenizer = engine.tokenizer
    if not tokenizer.chat_template:
        raise InputError(f"{engine.name} has no chat template: leave out --chat")
    engine.end_tokens |= {tokenizer.eos_token_id}  # it ends a turn, but a config may not list it
    try:
        return tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], add_generation_prompt=True, return_dict=False
        )
    except Exception as error:  # a template is a program, and can raise anything
        raise InputError(f"the chat template of {engine.name} fails: {error}") from error


def _print_as_they_come(tokens: Iterator[int], text: TextStream) -> list[float]:
    """Returns the time at which each token came."""
    arrivals, first = [], next(tokens)
    try:
        with reporting_to(lambda message: None):  # a line of progress would overwrite the text
            for token in itertools.chain([first], tokens):
                arrivals.append(time.perf_counter())
                _show(text.add(token))
    finally:
        _show(text.flush() + "\n")
    return arrivals


def _show(piece: str) -> None:
    safe, encoding = _STEERING.sub("?", piece.replace("\r", "")), sys.stdout.encoding or "utf-8"
    print(safe.encode(encoding, "replace").decode(encoding), end="", flush=True)


def _speed(arrivals: Sequence[float], bytes_per_token: int, device: torch.device) -> str:
    """By the median step, which leaves out the prompt, and any step that builds or records."""
    if len(arrivals) < 4:
        return "too few tokens to time."
    seconds = statistics.median(b - a for a, b in itertools.pairwise(arrivals))
    rate = f"{len(arrivals):,} tokens at {rounded(1 / seconds)} tokens/s"
    size = format_bytes(bytes_per_token)
    if device.type != "cuda":
        return (
            f"{rate} on the CPU emulator, whose time is no GPU's. A token reads {size}: on a GPU "
            f"the limit is {rounded(1e12 / bytes_per_token)} tokens/s for each TB/s."
        )
    give_memory_back()
    bandwidth = 1e3 * read_bytes_per_ms(device)
    limit = bandwidth / bytes_per_token
    return (
        f"{rate}, {1 / seconds / limit:.0%} of the limit of {rounded(limit)} ({size} a token, "
        f"at {rounded(bandwidth / 1e12)} TB/s)."
    )
