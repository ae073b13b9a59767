"""A config and a log of Llama 3.1 8B, and the logs that llama.cpp wrote for small models."""

from tests.support import ROOT

MIB, GIB = 2**20, 2**30
RECORD = ROOT / "tests" / "fixtures" / "llama_cpp"

LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "max_position_embeddings": 131072,
    "num_attention_heads": 32,
    "num_hidden_layers": 32,
    "num_key_value_heads": 8,
    "rope_scaling": {"factor": 8.0, "rope_type": "llama3"},
    "torch_dtype": "bfloat16",
    "vocab_size": 128256,
}

# In the words of the builds of 2024. It fails as the cache is allocated.
REPORT = """\
llm_load_print_meta: arch             = llama
llm_load_print_meta: n_vocab          = 128256
llm_load_print_meta: n_ctx_train      = 131072
llm_load_print_meta: n_embd           = 4096
llm_load_print_meta: n_layer          = 32
llm_load_print_meta: n_head           = 32
llm_load_print_meta: n_head_kv        = 8
llm_load_print_meta: n_swa            = 0
llm_load_print_meta: n_embd_head_k    = 128
llm_load_print_meta: n_embd_head_v    = 128
llm_load_print_meta: n_ff             = 14336
llm_load_print_meta: model params     = 8.03 B
llm_load_print_meta: model size       = 6.14 GiB (6.56 BPW)
llm_load_print_meta: general.name     = Meta Llama 3.1 8B Instruct
llm_load_tensors: offloaded 33/33 layers to GPU
llama_new_context_with_model: n_ctx      = 30016
llama_new_context_with_model: n_ubatch   = 512
llama_new_context_with_model: flash_attn = 0
ggml_backend_cuda_buffer_type_alloc_buffer: allocating 3752.00 MiB on device 0: cudaMalloc failed
llama_kv_cache_init: failed to allocate buffer for kv cache
"""
LOADED = REPORT.partition("ggml_backend")[0]  # up to where the cache would be allocated


def recorded_log(name):
    return (RECORD / f"{name}.txt").read_text()


def without(values, *names):
    return {name: value for name, value in values.items() if name not in names}


def without_lines(text, word):
    return "".join(line for line in text.splitlines(keepends=True) if word not in line)
