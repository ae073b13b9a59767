"""GGUF files, written with the gguf package by the rules of llama.cpp's converter."""

import gguf
import numpy as np

from tests.weights.blocks import random_blocks

FLOATS = ("F32", "F16", "BF16")


def metadata_of(sizes):
    return {
        "context_length": 131072,
        "embedding_length": sizes.hidden,
        "feed_forward_length": sizes.intermediate,
        "block_count": sizes.layers,
        "attention.head_count": sizes.heads,
        "attention.head_count_kv": sizes.kv_heads,
        "attention.key_length": sizes.head_dim,
        "attention.layer_norm_rms_epsilon": sizes.eps,
        "rope.freq_base": sizes.rope_theta,
        "rope.dimension_count": sizes.head_dim,
    }


def write(path, architecture, metadata, tensors, **options):
    """`tensors` maps names to floats, or to rows of bytes with their type."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in metadata.items():
        name = key if key.startswith("tokenizer.") else f"{architecture}.{key}"
        if value is not None:
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else None  # as llama.cpp asks
            writer.add_key_value(name, value, kind or gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        rows, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, rows, raw_dtype=kind and gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def converted(model, type_of):
    """A transformers model's tensors. Those in blocks are random, and the model is given them."""
    config, tensors = model.config, {}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, config.num_hidden_layers)
    for seed, (theirs, tensor) in enumerate(model.named_parameters()):
        name = names.get_name(theirs, (".weight", ".bias"))
        kind = type_of(name) if tensor.ndim == 2 else "F32"
        if kind in FLOATS:
            rows = gguf.quants.quantize(tensor.numpy(), gguf.GGMLQuantizationType[kind])
        else:
            spread = random_blocks(kind, *tensor.shape, 1)[1].std() * tensor.shape[1] ** 0.5
            blocks, exact = random_blocks(kind, *tensor.shape, 1 / float(spread), seed)
            rows = blocks.numpy()
            tensor.copy_(exact)
        is_llama = config.model_type in ("llama", "mistral")
        if is_llama and name.split(".")[-2] in ("attn_q", "attn_k"):
            halves = rows.reshape(-1, 2, config.head_dim // 2, *rows.shape[1:])
            rows = halves.swapaxes(1, 2).reshape(rows.shape)
        tensors[name] = rows, kind
    return tensors


def of_random_blocks(path, sizes, kind):
    """A llama of any size, quickly: every matrix repeats the same few blocks."""
    numbers, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    if kind == "F16":
        few = np.random.default_rng(0).normal(0, 0.01, 2**18 + 1).astype(np.float16).view(np.uint8)
    else:
        few = random_blocks(kind, 1021, 256, 1e-5)[0].numpy()
    hidden, keys = sizes.hidden, sizes.kv_heads * sizes.head_dim
    data = np.resize(few, max(sizes.vocabulary, sizes.intermediate) * hidden // numbers * size)

    def matrix(outputs, inputs=hidden):
        return data[: outputs * inputs // numbers * size].reshape(outputs, -1), kind

    norm, queries = np.ones(hidden, np.float32), sizes.heads * sizes.head_dim
    layer = {"attn_norm": norm, "ffn_norm": norm, "attn_output": matrix(hidden, queries)}
    layer |= {"attn_q": matrix(queries), "attn_k": matrix(keys), "attn_v": matrix(keys)}
    layer |= dict.fromkeys(("ffn_gate", "ffn_up"), matrix(sizes.intermediate))
    layer |= {"ffn_down": matrix(hidden, sizes.intermediate)}
    tensors = {f"blk.{i}.{name}": x for i in range(sizes.layers) for name, x in layer.items()}
    tensors |= {"token_embd": matrix(sizes.vocabulary), "output_norm": norm}
    tensors |= {} if sizes.tied else {"output": matrix(sizes.vocabulary)}
    named = {f"{name}.weight": tensor for name, tensor in tensors.items()}
    return write(path, "llama", metadata_of(sizes), named)
