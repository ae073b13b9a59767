"""Small GGUF files: one with a model's metadata, and one that llama.cpp can run."""

import gguf
import numpy as np

from llmspeed_lab.planning.sources.architectures import ARCHITECTURES, Recurrence
from llmspeed_lab.planning.sources.metadata import HEADS, KEY_WIDTH, KV_HEADS, VALUE_WIDTH, WINDOW

# Each architecture is run with these, as keywords of plan_memory.
RUNS = [
    dict(n_ctx=16384, batch=1, flash_attention=True),
    dict(n_ctx=8192, batch=3, flash_attention=False),
]
PRESET_RUNS = [
    dict(n_ctx=n_ctx, batch=1, flash_attention=flash)
    for n_ctx, flash in ((32768, True), (131072, True), (32768, False))
]
SIZES = {
    "vocab_size": 512,
    "context_length": 32768,
    "embedding_length": 256,
    "block_count": 12,
    "feed_forward_length": 512,
    HEADS: 4,
    KV_HEADS: 2,
    "attention.layer_norm_epsilon": 1e-5,
    "attention.layer_norm_rms_epsilon": 1e-5,
}
# Some architecture or other will not load without each of these. None affects the cache.
INCIDENTAL = {
    "attention.clamp_kqv": 1.0,
    "attention.max_alibi_bias": 8.0,
    "attention.q_lora_rank": 64,
    "attention.scale": 1.0,
    "embedding_length_per_layer_input": 64,
    "embedding_scale": 1.0,
    "logit_scale": 1.0,
    "residual_scale": 1.0,
    "rope.dimension_sections": [8, 12, 12, 0],
    "use_parallel_residual": False,
    "expert_chunk_feed_forward_length": 64,
    "expert_feed_forward_length": 128,
    "expert_gating_func": 1,
    "expert_group_scale": 1.0,
    "expert_shared_count": 1,
    "expert_shared_feed_forward_length": 128,
    "expert_weights_scale": 1.0,
    "experts_per_group": 2,
    "interleave_moe_layer_step": 1,
    "leading_dense_block_count": 1,
}
WITH_EXPERTS = (
    "arctic dbrx deepseek deepseek2 dots1 gpt-oss grok llama4 minimax-m2 mistral4 qwen3next"
)


def sample_metadata(name):
    """For a model that has all that its architecture allows: windows, uneven heads, a state."""
    architecture = ARCHITECTURES[name]
    values = SIZES | INCIDENTAL | {"block_count": 64 if name == "exaone4" else 24}
    if "moe" in name or name in WITH_EXPERTS.split():
        values |= {"expert_count": 4, "expert_used_count": 2}
    if architecture.recurrence is not Recurrence.NONE:
        values |= _recurrent(name, architecture.recurrence)
    elif name != "llama4":
        values[WINDOW] = 700
    if architecture.latent:
        values |= {KV_HEADS: 1, KEY_WIDTH: 96, VALUE_WIDTH: 64, "attention.kv_lora_rank": 64}
        values |= {f"{KEY_WIDTH}_mla": 64, f"{VALUE_WIDTH}_mla": 32, "rope.dimension_count": 32}
    if architecture.period == 0:
        values |= {f"{WINDOW}_pattern": [True, True, False] * 8, KV_HEADS: [4, 4, 2] * 8}
    return values | {
        "deci": {KV_HEADS: [0, 0, 2, 1] * 6},
        "gemma4": {
            KEY_WIDTH: 128,
            VALUE_WIDTH: 128,
            f"{KEY_WIDTH}_swa": 64,
            f"{VALUE_WIDTH}_swa": 64,
            "attention.shared_kv_layers": 6,
        },
        "mimo2": {KEY_WIDTH: 96, VALUE_WIDTH: 64},
        "minicpm3": {"attention.kv_lora_rank": 64},
        "openelm": {KV_HEADS: [1, 2, 2, 4] * 6},
        "plm": {"attention.kv_lora_rank": 64},
        "qwen35": {"nextn_predict_layers": 1},
    }.get(name, {})


def _recurrent(name, recurrence):
    values = {"ssm.conv_kernel": 4, "ssm.inner_size": 512, "ssm.state_size": 64}
    values["ssm.time_step_rank"] = 8
    if name.startswith("lfm2"):
        values = {"shortconv.l_cache": 3}
    elif name not in ("mamba", "jamba"):
        values["ssm.group_count"] = 1
    if recurrence in (Recurrence.WITHOUT_KV_HEADS, Recurrence.WITHOUT_KV_HEADS_OR_MLP):
        values[KV_HEADS] = [0, 0, 2, 0] * 6
    if recurrence is Recurrence.WITHOUT_KV_HEADS_OR_MLP:
        values["feed_forward_length"] = [0, 512, 0, 0] * 6
    return values


def write(path, architecture, metadata, tensors=None, *, name="Tiny", tokens=None, **options):
    """`tensors` are shapes by name. `options` go to GGUFWriter."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    writer.add_name(name)
    writer.add_tokenizer_model("llama" if tokens else "none")
    if tokens:
        writer.add_token_list(tokens)
    adders = {bool: writer.add_bool, float: writer.add_float32, list: writer.add_array}
    for key, value in metadata.items():
        adders.get(type(value), writer.add_uint32)(f"{architecture}.{key}", value)
    for tensor, shape in ({"output_norm": (256,)} if tensors is None else tensors).items():
        writer.add_tensor(f"{tensor}.weight", np.zeros(shape, "f2" if len(shape) > 1 else "f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_runnable(path, architecture, **options):
    """A whole Llama, or a Gemma 3 with windows, whose embeddings are its output layer too."""
    wide, narrow, mlp, vocabulary = 256, 128, 512, 2048
    layer = dict(attn_norm=(wide,), ffn_norm=(wide,), attn_q=(wide, wide), attn_output=(wide, wide))
    layer |= dict(attn_k=(narrow, wide), attn_v=(narrow, wide))
    layer |= dict(ffn_gate=(mlp, wide), ffn_up=(mlp, wide), ffn_down=(wide, mlp))
    tensors = dict(token_embd=(vocabulary, wide), output_norm=(wide,))
    metadata = {key: value for key, value in SIZES.items() if key != "vocab_size"}
    if architecture == "gemma3":
        layer |= dict(attn_q_norm=(64,), attn_k_norm=(64,))
        layer |= dict(post_attention_norm=(wide,), post_ffw_norm=(wide,))
        metadata[WINDOW] = 1024
    else:
        tensors["output"] = (vocabulary, wide)
    for index in range(SIZES["block_count"]):
        tensors |= {f"blk.{index}.{name}": shape for name, shape in layer.items()}
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokens += [f"t{index}" for index in range(vocabulary - len(tokens))]
    return write(path, architecture, metadata, tensors, tokens=tokens, **options)
