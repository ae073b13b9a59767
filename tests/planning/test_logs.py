"""Logs and configs as people save and paste them."""

import json
import re
import textwrap
import time

import pytest

import llmspeed_lab as lab
from llmspeed_lab.planning.sources.text import MAX_TEXT_BYTES
from tests.planning.samples import LLAMA, LOADED, MIB, REPORT, recorded_log, without_lines


def prefixed(prefix):
    return lambda text: "".join(prefix + line for line in text.splitlines(keepends=True))


def cut_at(width):
    return lambda text: re.sub(rf"(.{{{width}}})(?=.)", "\\1\n", text)


def wrapped_at(width):
    return lambda text: "\n".join(
        textwrap.fill(line, width, break_long_words=False) for line in text.splitlines()
    )


TEXTS = {
    "old log": REPORT,
    "new log": recorded_log("offloaded"),
    "config": json.dumps(LLAMA, indent=2),
}
ANY_TEXT = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "BOM": lambda text: "\ufeff" + text,
    "quoted": prefixed("> "),
    "indented": prefixed("\t"),
    "journal": prefixed("Mar 04 10:15:01 box ollama[1073]: "),
    "timestamps": prefixed("[2025-03-04T10:15:01.123Z] "),
    "coloured": lambda text: re.sub(
        r"(?m)^(.*?):(.*)$", "\x1b[32m\\1\x1b[0m:\x1b[1m\\2\x1b[m", text
    ),
    "colours spelled out": lambda text: re.sub(r"(\d+)$", r"^[[1m\1^[[0m", text, flags=re.M),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "Markdown": lambda text: text.replace("_", r"\_"),
    "in a question": lambda text: f"Héllo, I set n_ctx = 99 {{help}}:\n```\n{text}\n```\nThanks!",
    "after an error": lambda text: "llama_model_load: error loading model\n" + text,
    "after other JSON": lambda text: '{"level": "info", "n_ctx": 5}\n' + text,
}
LOGS_ONLY = {
    "decimal commas": lambda text: re.sub(r"(\d)\.(\d\d) ", r"\1,\2 ", text),
    "MB": lambda text: text.replace("MiB", "MB").replace("GiB", "GB"),
    "new prefixes": lambda text: (
        text.replace("llm_load_print_meta", "print_info")
        .replace("llm_load_tensors", "load_tensors")
        .replace("llama_new_context_with_model", "llama_context")
    ),
    "a container's JSON": lambda text: "\n".join(
        json.dumps({"log": line, "stream": "stderr"}) for line in text.splitlines(keepends=True)
    ),
    "cut by a terminal": cut_at(80),
    "cut after a prefix": lambda text: cut_at(80)(ANY_TEXT["journal"](text)),
    "wrapped between words": wrapped_at(80),
    "twice": lambda text: text + text,
}
CASES = [(text, change) for text in TEXTS for change in ANY_TEXT]
CASES += [(text, change) for text in ("old log", "new log") for change in LOGS_ONLY]


@pytest.mark.parametrize(("text", "change"), CASES)
def test_a_pasted_text_gives_the_clean_ones_plan(text, change):
    changed = (ANY_TEXT | LOGS_ONLY)[change](TEXTS[text])
    assert lab.plan_memory(changed, gpu_gib=8) == lab.plan_memory(TEXTS[text], gpu_gib=8)


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize(
    "encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_a_saved_file_gives_the_clean_ones_plan(text, encoding, tmp_path):
    path = tmp_path / "my file.txt"
    path.write_text(TEXTS[text])
    clean = lab.plan_memory(path)
    path.write_text(f"déjà vu\n{TEXTS[text]}", encoding, newline="\r\n")
    assert lab.plan_memory(str(path)) == clean


def test_a_log_that_lost_its_line_ends():
    assert lab.plan_memory(REPORT.replace("\n", " ")) == lab.plan_memory(REPORT)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("flash_attn = 1", True),
        ("flash_attn = auto", True),
        ("flash_attn = enabled", True),
        ("flash_attn = disabled", False),
        ("flash_attn = auto\nllama_context: Flash Attention was auto, set to disabled", False),
    ],
)
def test_flash_attention(lines, expected):
    assert lab.plan_memory(REPORT.replace("flash_attn = 0", lines)).flash_attention is expected


def test_arguments_come_before_the_log():
    log = LOADED + "llama_kv_cache_init: kv_size = 30016, type_k = 'q8_0', type_v = 'q8_0'"
    assert lab.plan_memory(log).kv_cache_bytes == 3752 * MIB * 34 / 64
    plan = lab.plan_memory(log, 16384, kv_type="f16", flash_attention=True, gpu_layers=16)
    assert (plan.kv_cache_bytes, plan.flash_attention) == (1024 * MIB, True)


def test_a_logged_context_includes_the_slots():
    log = REPORT + "llama_new_context_with_model: n_seq_max = 4"
    plan = lab.plan_memory(log, gpu_gib=8)
    assert (plan.n_ctx, plan.batch, plan.kv_cache_bytes) == (30016, 4, 3752 * MIB)
    assert all(lab.plan_memory(log, gpu_gib=8, **each.changes).fits for each in plan.remedies)
    assert lab.plan_memory(log, batch=4).kv_cache_bytes == 3752 * MIB
    assert lab.plan_memory(log, batch=2).kv_cache_bytes == 1876 * MIB


@pytest.mark.parametrize(("offloaded", "expected"), [("20/33", 20), ("32/33", 32), ("0/33", 32)])
def test_layers_on_the_gpu(offloaded, expected):
    assert lab.plan_memory(REPORT.replace("33/33", offloaded)).gpu_layers == expected


def test_tied_embeddings_are_told_by_the_size():
    log = REPORT.replace("6.14 GiB", "5871.99 MiB")  # the same model, less its output layer
    assert lab.plan_memory(log).weights_bytes == pytest.approx(5871.99 * MIB)


def test_a_log_that_ends_before_the_context():
    plan = lab.plan_memory(REPORT.partition("llm_load_tensors")[0])
    assert plan.n_ctx == 131072
    assert "ends before it states a context" in plan.notes[0]


def test_windows_that_the_build_kept_whole():
    log = without_lines(without_lines(recorded_log("slots"), ": size ="), "KV buffer")
    plan = lab.plan_memory(log + "llama_kv_cache_iswa: using full-size SWA cache")
    assert plan.kv_cache_bytes == 12 * 8192 * 2 * 128 * 2


def test_heads_and_windows_for_each_layer():
    """A dump cuts its lists short, so which layers slide is told by the width of their keys."""
    log = LOADED.replace("= llama", "= gemma4") + "\n".join(
        [
            "llama_model_loader: - kv 9: gemma4.attention.sliding_window_pattern arr[bool,32] "
            "= [true, true, true, false, true, ...",
            f"print_info: n_head_kv = {[8, 8, 8, 2] * 8}",
            f"print_info: n_embd_k_gqa = {[512, 512, 512, 256] * 8}",
            "print_info: n_embd_head_k_swa = 64",
            "print_info: n_embd_head_v_swa = 64",
            "print_info: n_swa = 1024",
        ]
    )
    plan = lab.plan_memory(log, flash_attention=True)
    assert plan.kv_cache_bytes == (24 * 1536 * 512 + 8 * 30016 * 256) * 2 * 2


def test_of_several_models_the_last_main_one_is_planned():
    tiny = recorded_log("whole")
    both = lab.plan_memory(tiny + REPORT)
    assert both.kv_cache_bytes == 3752 * MIB
    assert "several models" in both.notes[-1]
    drafted = lab.plan_memory(f"{REPORT}srv load_model: loading draft model 'x.gguf'\n{tiny}")
    assert drafted.kv_cache_bytes == 3752 * MIB
    assert drafted.working_bytes > both.working_bytes + (14 + 24) * MIB  # its weights and cache
    tokenizer = tiny.replace("vocab_only            = 0", "vocab_only = 1")
    assert lab.plan_memory(REPORT + tokenizer) == lab.plan_memory(REPORT)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *[
            (without_lines(REPORT, f": {name} "), f"has no {name}")
            for name in (
                "arch",
                "n_layer",
                "n_head",
                "n_head_kv",
                "n_embd",
                "n_vocab",
                "model size",
            )
        ],
        (REPORT.replace("= llama", "= rwkv7"), "is 'rwkv7'"),
        (REPORT.replace("30016", "30,016"), "n_ctx in the log is '30,016'"),
        ("llama_context: n_ctx_seq (8192) < n_ctx_train (32768)", "--verbose"),
        ("some\nwords", "not a config.json, a GGUF file or a llama.cpp log"),
        (json.dumps({"text_config": LLAMA}, indent=1)[:-2], "not valid JSON"),
        ('{"model_type": ' + "[" * 100_000, "nesting too deep"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_what_is_missing_or_unknown_is_named(text, message):
    with pytest.raises(lab.InputError, match=message):
        lab.plan_memory(text)


def test_an_empty_file(tmp_path):
    (path := tmp_path / "server.log").touch()
    with pytest.raises(lab.InputError, match="is empty"):
        lab.plan_memory(path)


def test_input_past_a_limit_is_refused_quickly(tmp_path):
    with (huge := tmp_path / "huge.log").open("wb") as file:
        file.truncate(2**33)
    start = time.process_time()
    for source in (huge, "x" * (MAX_TEXT_BYTES + 1)):
        with pytest.raises(lab.InputError, match="over 32 MiB"):
            lab.plan_memory(source)
    with pytest.raises(lab.InputError, match="over 200,000 entries"):
        lab.plan_memory("print_info: \n" * 200_001)
    with pytest.raises(lab.InputError, match="not a config"):
        lab.plan_memory('> {"a":\n> 1}\n' * 100 + "\n" * 2**20)
    assert time.process_time() - start < 2
