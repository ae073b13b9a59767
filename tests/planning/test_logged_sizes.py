"""Where a log states a size, the plan has it."""

import pytest

import llmspeed_lab as lab
from llmspeed_lab.planning.footprint import RUNTIME_ALLOWANCE
from tests.planning.samples import MIB, REPORT, recorded_log, without_lines
from tests.planning.test_logs import cut_at, wrapped_at

MODEL = REPORT.partition("llama_new_context")[0]  # 128 KiB for a token in f16
WEIGHTS = "load_tensors: CUDA0 model buffer size = 5871.99 MiB\n"
DRAFT = "srv load_model: creating MTP draft context against the target model 'x.gguf'\n"


def context(n_ctx, **more):
    settings = {"n_seq_max": 1, "n_ctx": n_ctx, "flash_attn": "enabled"} | more
    return "".join(f"llama_context: {name} = {value}\n" for name, value in settings.items())


def cache(size, kind="f16", device="CUDA0"):
    half = f"({kind}): {size / 2:.2f} MiB"
    return (
        f"llama_kv_cache: {device} KV buffer size = {size:.2f} MiB\n"
        f"llama_kv_cache: size = {size:.2f} MiB ( 65536 cells,  32 layers,  1/1 seqs), "
        f"K {half}, V {half}\n"
    )


def failure(size, what="buffer for kv cache"):
    return (
        f"ggml_backend_cuda_buffer_type_alloc_buffer: allocating {size:.2f} MiB on device 0: "
        f"cudaMalloc failed: out of memory\nllama_init_from_model: failed to allocate {what}\n"
    )


def with_model(architecture, **printed):
    lines = "".join(f"print_info: {name} = {value}\n" for name, value in printed.items())
    return MODEL.replace("= llama", f"= {architecture}") + lines


@pytest.mark.parametrize(("announced", "counted"), [(DRAFT, 512), ("", 0)])
def test_a_second_context_is_not_taken_for_the_first(announced, counted):
    first = MODEL + context(65536) + cache(4352, "q8_0")
    plan = lab.plan_memory(first + announced + context(32768, n_ubatch=64) + cache(512))
    assert (plan.n_ctx, plan.kv_type, plan.kv_cache_bytes) == (65536, "q8_0", 4352 * MIB)
    assert plan.total_bytes == lab.plan_memory(first).total_bytes + counted * MIB


def test_a_run_on_a_cpu_is_moved_to_the_gpu_with_its_draft():
    first = MODEL.replace("33/33", "0/33") + context(4096) + cache(512, device="CPU")
    both = lab.plan_memory(first + DRAFT + context(4096) + cache(16, device="CPU"))
    assert both.total_bytes == lab.plan_memory(first).total_bytes + 16 * MIB
    assert both.kv_cache_bytes == 512 * MIB


def test_a_run_that_was_refused_for_its_cache_says_so():
    plan = lab.plan_memory(
        MODEL + "llama_init_from_model: V cache quantization requires flash_attn"
    )
    assert "without flash attention" in plan.notes[0]


def test_an_encoder_of_images_and_an_adapter_are_counted():
    log = MODEL + context(4096) + cache(512)
    more = (
        "llama_adapter_lora_init_impl: CUDA0 LoRA buffer size = 80.00 MiB\n"
        "clip_ctx: CLIP using CUDA0 backend\nload_hparams: model size:  800.00 MiB\n"
    )
    assert lab.plan_memory(log + more).total_bytes == lab.plan_memory(log).total_bytes + 880 * MIB


@pytest.mark.parametrize(
    ("size", "kv_type"), [(6144, "f16"), (3264, "q8_0"), (2496, "q8_0/q4_0"), (5000, "f16")]
)
def test_a_failed_allocation_tells_the_size_and_perhaps_the_type(size, kv_type):
    log = MODEL + context(49152) + failure(size)
    plan = lab.plan_memory(log)
    assert (plan.kv_type, plan.kv_cache_bytes) == (kv_type, size * MIB)
    assert lab.plan_memory(log, 49152 // 2).kv_cache_bytes == size * MIB / 2


def test_a_failed_allocation_is_only_that_gpus_part():
    some_layers = MODEL.replace("33/33", "16/33") + context(49152) + failure(1632)
    assert lab.plan_memory(some_layers, gpu_layers=32).kv_cache_bytes == 3264 * MIB
    two_gpus = MODEL + WEIGHTS + WEIGHTS.replace("CUDA0", "CUDA1") + context(49152) + failure(3264)
    assert lab.plan_memory(two_gpus).kv_cache_bytes == 6144 * MIB


@pytest.mark.parametrize("made", ["", cache(680, "q8_0")])
def test_one_of_two_caches_tells_of_both(made):
    log = with_model("gemma3", n_swa=1024) + context(65536)
    log += "llama_kv_cache_iswa: using full-size SWA cache\n"
    log += "llama_kv_cache_iswa: creating non-SWA KV cache, size = 65536 cells\n"
    plan = lab.plan_memory(log + made + failure(3672 if made else 680))
    assert (plan.kv_type, plan.kv_cache_bytes) == ("q8_0", 4352 * MIB)


def test_a_build_that_stores_its_cache_differently():
    log = MODEL + context(32768) + cache(5000)
    plan = lab.plan_memory(log, gpu_gib=8)
    assert plan.kv_cache_bytes == 5000 * MIB
    assert all(lab.plan_memory(log, gpu_gib=8, **each.changes).fits for each in plan.remedies)
    assert lab.plan_memory(log, kv_type="q8_0").kv_cache_bytes == 5000 * MIB * 34 / 64


def test_a_cache_that_was_kept_on_the_host():
    log = MODEL + WEIGHTS + context(32768)
    there, here = (lab.plan_memory(log + cache(4096, device=each)) for each in ("CPU", "CUDA0"))
    assert (there.kv_cache_bytes, there.host_bytes) == (0, here.host_bytes + 4096 * MIB)


@pytest.mark.parametrize(
    ("copies", "stated"),
    [
        ({"n_rs_seq": 2}, ""),
        ({}, "llama_memory_recurrent: size = 224.44 MiB (1 cells), R (f32): 8.44 MiB\n"),
    ],
)
def test_a_state_with_copies_to_roll_back_to(copies, stated):
    sizes = dict(ssm_d_conv=4, ssm_d_inner=6144, ssm_d_state=128, ssm_n_group=16)
    log = with_model("qwen35", **sizes) + context(8192, **copies) + cache(256) + stated
    assert lab.plan_memory(log).state_bytes / MIB == pytest.approx(3 * 74.8125, abs=0.01)


@pytest.mark.parametrize(("kind", "size"), [("f16", 2196), ("q8_0", 1166.625)])
def test_a_forks_latent_cache_for_an_early_file(kind, size):
    sizes = dict(n_layer=61, n_head=128, n_head_kv=128, n_embd_head_k=192, n_rot=64, n_lora_kv=512)
    log = with_model("deepseek2", n_expert=256, **sizes) + context(32768, flash_attn=0, mla_attn=2)
    log += f"llama_context: KV self size = {size:.2f} MiB, c^KV ({kind}): {size:.2f} MiB, kv^T: no"
    plan = lab.plan_memory(log)
    assert (plan.kv_type, plan.kv_cache_bytes, plan.notes) == (kind, size * MIB, ())


@pytest.mark.parametrize(
    "stated",
    ["sched_reserve: CUDA0 compute buffer size = 3000.00 MiB", failure(3000, "compute buffers")],
    ids=["made", "failed"],
)
def test_the_compute_buffer(stated):
    plan = lab.plan_memory(MODEL + context(32768) + cache(4096) + stated)
    assert (plan.working_bytes - RUNTIME_ALLOWANCE, plan.kv_cache_bytes) == (3000 * MIB, 4096 * MIB)


def test_the_weights_of_some_layers_or_of_split_rows():
    log = MODEL.replace("33/33", "20/33") + WEIGHTS.replace("5871.99", "1000.00")
    assert lab.plan_memory(log).weights_bytes == 1000 * MIB
    assert lab.plan_memory(log, gpu_layers=32).weights_bytes / MIB == pytest.approx(5872, rel=0.002)
    split = MODEL + WEIGHTS.replace("CUDA0", "CUDA_Split") + WEIGHTS.replace("5871.99", "1.01")
    assert lab.plan_memory(split).weights_bytes == pytest.approx(5873 * MIB, abs=1)


@pytest.mark.parametrize(("unified", "multiple"), [("false", 4 * 256), ("true", 256)])
def test_advice_is_a_context_that_llama_cpp_does_not_round_up(unified, multiple):
    log = MODEL + context(32768, n_seq_max=4, kv_unified=unified)
    plan = lab.plan_memory(log, gpu_gib=8.65)
    assert plan.max_context == {"false": 17408, "true": 17664}[unified]
    assert all(each.changes.get("n_ctx", 0) % multiple == 0 for each in plan.remedies)
    assert lab.plan_memory(log, 17664, 8.65).fits == (unified == "true")


@pytest.mark.parametrize("wrap", [cut_at, wrapped_at])
def test_a_log_that_is_wrapped_at_any_width(wrap):
    log = recorded_log("offloaded")
    clean = lab.plan_memory(log)
    assert [n for n in range(60, 130, 3) if lab.plan_memory(wrap(n)(log)) != clean] == []


OLLAMA = (
    'time=2026-01-02T03:04:05Z level=INFO source=ggml.go:136 msg="" architecture=gemma3 '
    'file_type=Q4_K_M name="" description="" num_tensors=883 num_key_values=36\n'
)


@pytest.mark.parametrize(
    "log", [OLLAMA, OLLAMA.strip(), REPORT + OLLAMA], ids=["log", "line", "last"]
)
def test_a_log_of_ollamas_own_engine_says_what_to_give(log):
    with pytest.raises(lab.InputError, match="ollama show --modelfile"):
        lab.plan_memory(log)


def test_ollamas_lines_around_llama_cpps_change_nothing():
    probing = OLLAMA.replace("num_tensors=883", "num_tensors=0")
    assert lab.plan_memory(OLLAMA + REPORT + probing) == lab.plan_memory(REPORT)


def test_weights_that_the_log_does_not_count_cannot_be_quantised():
    log = without_lines(REPORT, "model params").replace("(6.56 BPW)", "")
    assert not any("weights" in each.changes for each in lab.plan_memory(log, gpu_gib=8).remedies)
    with pytest.raises(lab.InputError, match="has no model params"):
        lab.plan_memory(log, weights="q4_k_m")
