"""Records what llama.cpp allocates, for the planner's tests to be held to.

Usage: python -m tools.record_llama_cpp PREFIX, where PREFIX has llama.cpp's bin, include and lib.
It needs a device to offload to. Mesa's software Vulkan will do: set GGML_VK_VISIBLE_DEVICES=0.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from llmspeed_lab.planning.sources.architectures import ARCHITECTURES
from llmspeed_lab.planning.sources.config import Config
from llmspeed_lab.planning.sources.conversion import metadata_of
from llmspeed_lab.planning.sources.presets import PRESETS
from tests.planning import ggufs

TOOLS = Path(__file__).resolve().parent
RECORD = TOOLS.parent / "tests" / "fixtures" / "llama_cpp"
LOGGED_RUNS = {
    "whole": "-m llama.gguf -c 4096 -ngl 99 -fit off",
    "offloaded": "-m gemma3.gguf -c 8192 -ngl 5 -ctk q8_0 -ctv q4_0 -fit off",
    "slots": "-m gemma3.gguf -c 8192 -np 2 -fa off --log-colors on",
    "failed": "-m llama.gguf -c 67108864 -ngl 99 -fit off",
}
EXPERTS_USED = {"gpt-oss-20b": 4, "qwen3-next-80b": 10}  # 8 in the others
ADDRESS_SPACE_KIB = 16 * 2**20  # less than the failing run asks for


def build_probe(prefix: Path) -> None:
    libraries = ["-lllama", "-lggml", "-lggml-base", "-Wl,--allow-shlib-undefined"]
    folders = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    source = TOOLS / "llama_probe.cpp"
    subprocess.run(["c++", source, *folders, *libraries, "-o", "probe"], check=True)


def probed(architecture: str, metadata: dict[str, Any], runs: list[Any]) -> Iterator[list[float]]:
    """For each run, the MiB of the KV cache, the recurrent state and the compute buffer."""
    ggufs.write("probed.gguf", architecture, metadata, tensors={})
    on_cpu = os.environ | {"GGML_VK_VISIBLE_DEVICES": "", "CUDA_VISIBLE_DEVICES": ""}
    for run in runs:
        command = ["./probe", "probed.gguf", *(str(int(value)) for value in run.values())]
        done = subprocess.run(command, capture_output=True, text=True, env=on_cpu)
        # With toy sizes a few architectures fail to build their graph, but only after the cache.
        if "sched_reserve" not in done.stderr:
            sys.exit(f"llama.cpp did not load {architecture}:\n{done.stderr[-1000:]}")
        labels = ("kv_cache: size", "recurrent: size", "CPU compute buffer size")
        found = (re.findall(rf"{label} = +([\d.]+)", done.stderr) for label in labels)
        caches, states, computes = ([*map(float, each)] for each in found)
        yield [round(sum(caches), 2), sum(states), *computes[-1:]]


def preset_metadata(name: str) -> tuple[str, dict[str, Any]]:
    config = Config(PRESETS[name], name)
    values = ggufs.SIZES | {key: each for key, each in metadata_of(config).values.items() if each}
    for key in values.keys() & {ggufs.KEY_WIDTH, ggufs.VALUE_WIDTH}:
        (values[key],) = set(values[key])  # a file has one width for all the layers
    values["feed_forward_length"] = width = PRESETS[name]["intermediate_size"]
    if experts := config.fields.optional("num_experts", "num_local_experts", "n_routed_experts"):
        width = config.fields.optional("moe_intermediate_size") or width
        values |= {"expert_count": experts, "expert_used_count": EXPERTS_USED.get(name, 8)}
        values |= {"expert_feed_forward_length": width, "expert_shared_feed_forward_length": width}
        values |= {"expert_shared_count": 1, "ssm.time_step_rank": 32}
    if rank := values.get("attention.kv_lora_rank"):
        values |= {ggufs.KV_HEADS: 1, ggufs.VALUE_WIDTH: rank}
        values[ggufs.KEY_WIDTH] = rank + values["rope.dimension_count"]
    return config.type.architecture, values


def log_of(prefix: Path, options: str) -> str:
    limited = ["sh", "-c", f'ulimit -v {ADDRESS_SPACE_KIB}; exec "$@"', "sh"]
    quick = "-p t1 -n 0 -t 1 --no-warmup -no-cnv -lv 4"
    command = [*limited, str(prefix / "bin" / "llama-completion"), *f"{options} {quick}".split()]
    log = subprocess.run(command, capture_output=True, text=True, input="").stderr
    loading = log.partition("llama threadpool init")[0]
    return "".join(line for line in loading.splitlines(keepends=True) if str(prefix) not in line)


def main(prefix: Path) -> None:
    build_probe(prefix)
    record = {
        name: list(probed(name, ggufs.sample_metadata(name), ggufs.RUNS))
        for name in sorted(ARCHITECTURES)
    }
    presets = {name: list(probed(*preset_metadata(name), ggufs.PRESET_RUNS)) for name in PRESETS}
    RECORD.mkdir(exist_ok=True)
    for file, sizes in {"architectures.json": record, "presets.json": presets}.items():
        rows = (f"{json.dumps(name)}: {json.dumps(runs)}" for name, runs in sizes.items())
        (RECORD / file).write_text("{\n" + ",\n".join(rows) + "\n}\n")
    for architecture in ("llama", "gemma3"):
        ggufs.write_runnable(f"{architecture}.gguf", architecture)
    for name, options in LOGGED_RUNS.items():
        (RECORD / f"{name}.txt").write_text(log_of(prefix, options))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    installed = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main(installed)
