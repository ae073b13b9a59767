"""The `plan` command."""

import json
import sys
from dataclasses import asdict
from typing import Annotated

import typer

from llmspeed_lab.planning.plan import plan_memory
from llmspeed_lab.planning.report import LLAMA_CPP
from llmspeed_lab.planning.sources.text import MAX_TEXT_BYTES

FORMAT_VERSION = 1
_FIELDS = """
    model n_ctx batch shared_context kv_type flash_attention gpu_layers layers trained_context
    weights_bytes weights_estimated weights_basis kv_cache_bytes state_bytes working_bytes
    total_bytes host_bytes gpu_bytes fits max_context remedies notes engine cuda_bytes
"""


def plan(
    model: Annotated[
        str,
        typer.Argument(
            help="A preset such as llama-3.1-8b:q6_k, a Hugging Face name, a config.json or its "
            "folder, a GGUF file, or a llama.cpp log. With -, standard input."
        ),
    ],
    ctx: Annotated[
        int | None, typer.Option(min=1, help="Tokens in each sequence; by default the longest.")
    ] = None,
    gpu_gib: Annotated[
        float | None, typer.Option(help="The card's memory; by default this machine's.")
    ] = None,
    gpu: Annotated[
        str | None, typer.Option(help='A card by its name, such as "RTX 4090" or T4.')
    ] = None,
    weights: Annotated[
        str | None, typer.Option(help="A type to quantise them to: q8_0, q6_k, q4_k_m, ...")
    ] = None,
    kv_type: Annotated[
        str | None, typer.Option(help="The cache's type: f16 by default, q8_0, q4_0, fp8, ...")
    ] = None,
    batch: Annotated[int | None, typer.Option(min=1, help="Sequences; by default 1.")] = None,
    flash_attention: Annotated[
        bool | None, typer.Option("--flash-attention/--no-flash-attention", help="On by default.")
    ] = None,
    gpu_layers: Annotated[
        int | None, typer.Option(min=0, help="Layers on the GPU; by default all.")
    ] = None,
    engine: Annotated[
        str, typer.Option(help="What would run it: llama.cpp, or lab for the lab's own engine.")
    ] = LLAMA_CPP,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a report.")] = False,
) -> None:
    """Say whether a model and its KV cache fit on a GPU, and what would make them fit.

    A log supplies each setting that is left out.
    """
    result = plan_memory(
        sys.stdin.buffer.read(MAX_TEXT_BYTES + 1) if model == "-" else model,
        ctx,
        gpu_gib,
        kv_type=kv_type,
        batch=batch,
        flash_attention=flash_attention,
        gpu_layers=gpu_layers,
        weights=weights,
        gpu=gpu,
        engine=engine,
    )
    if as_json:
        values = asdict(result)
        saved = {name: values[name] for name in _FIELDS.split()}
        print(json.dumps({"format_version": FORMAT_VERSION, **saved}, indent=2))
    else:
        print(result)
