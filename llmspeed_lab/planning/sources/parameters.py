"""A model's matrices, by Transformers' names. Its norms and biases are too small to count."""

import re

from llmspeed_lab.planning.model import Layer, Shape
from llmspeed_lab.planning.sources.architectures import Recurrence
from llmspeed_lab.planning.sources.config import Config, Kind
from llmspeed_lab.planning.sources.fields import Fields
from llmspeed_lab.planning.sources.metadata import KEY_WIDTH, VALUE_WIDTH

_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts")
_SHARED_WIDTH = (
    "shared_expert_intermediate_size",
    "shared_intermediate_size",
    "moe_shared_expert_intermediate_size",
)
_SPARSE_PERIOD = ("decoder_sparse_step", "interleave_moe_layer_step", "expert_layer_period")
_STEP_RANK_DIVISOR = 16  # the first Mamba finds its step size through a narrow layer


def matrices(config: Config, metadata: Fields, shape: Shape) -> dict[str, int]:
    """The weights in each matrix of the layers. The first expert stands for all of them."""
    kinds, found = _mlp_kinds(config), dict[str, int]()
    widths = _dense_widths(config) if "mlp" in kinds else []
    for index, (layer, kind) in enumerate(zip(shape.layers, kinds, strict=True)):
        own = mixing(metadata, shape, layer)
        if kind == "mlp":
            own |= _mlp(config, "mlp", config.hidden * widths[index])
        elif kind == "experts":
            own |= _experts(config)
        if config.type.architecture == "nemotron_h":  # a layer has one part, whatever it does
            own = {re.sub(r"^\w+", "mixer", name): count for name, count in own.items()}
        found |= {f"model.layers.{index}.{name}": count for name, count in own.items()}
    return found


def mixing(metadata: Fields, shape: Shape, layer: Layer) -> dict[str, int]:
    """The parts that look at other tokens: attention, and recurrence."""
    attention = _attention(metadata, layer, shape.hidden) if layer.heads else {}
    found = {f"self_attn.{name}": count for name, count in attention.items()}
    if layer.state_numbers:
        inward, outward = _recurrence(metadata, shape.hidden)
        found |= {"linear_attn.in_proj": inward, "linear_attn.out_proj": outward}
    return found


def _attention(metadata: Fields, layer: Layer, hidden: int) -> dict[str, int]:
    if layer.value_width:
        gates = layer.value_width * ("full_attention_interval" in metadata.values)
        return {
            "q_proj": hidden * layer.heads * (layer.key_width + gates),
            "k_proj": hidden * layer.kv_heads * layer.key_width,
            "v_proj": hidden * layer.kv_heads * layer.value_width,
            "o_proj": hidden * layer.heads * layer.value_width,
        }
    keys, values = (layer.heads * metadata.count(f"{of}_mla") for of in (KEY_WIDTH, VALUE_WIDTH))
    rank, query_rank = (metadata.optional(f"attention.{of}_lora_rank") for of in ("kv", "q"))
    return {
        "q_proj": 0 if query_rank else hidden * keys,
        "q_a_proj": hidden * query_rank,
        "q_b_proj": query_rank * keys,
        "kv_a_proj_with_mqa": hidden * layer.key_width,
        "kv_b_proj": rank * (keys - layer.heads * (layer.key_width - rank) + values),
        "o_proj": values * hidden,
    }


def _recurrence(metadata: Fields, hidden: int) -> tuple[int, int]:
    if metadata.optional("shortconv.l_cache"):
        return 3 * hidden * hidden, hidden * hidden
    inner, state = metadata.count("ssm.inner_size"), metadata.count("ssm.state_size")
    if groups := metadata.optional("ssm.group_count"):
        return 2 * hidden * (inner + groups * state), inner * hidden
    return inner * (2 * hidden + 3 * state + 2 * (hidden // _STEP_RANK_DIVISOR)), inner * hidden


def _mlp(config: Config, module: str, each: int) -> dict[str, int]:
    names = ("gate", "up", "down") if config.type.gated else ("up", "down")
    return {f"{module}.{name}_proj": each for name in names}


def _experts(config: Config) -> dict[str, int]:
    fields, hidden, architecture = config.fields, config.hidden, config.type.architecture
    width = fields.optional("moe_intermediate_size") or fields.count("intermediate_size")
    shared = fields.optional(*_SHARED_WIDTH) or fields.optional("n_shared_experts") * width
    if architecture in ("llama4", "gemma4"):
        shared = fields.count("intermediate_size")
    latent = fields.optional("moe_latent_size")  # the routed experts work in a narrower space
    apart = architecture == "gemma4"  # its experts stand beside an ordinary MLP
    routed = fields.count(*_EXPERTS) * (latent or hidden) * width
    return {
        **_mlp(config, "experts.0" if apart else "mlp.experts.0", routed),
        **_mlp(config, "mlp" if apart else "mlp.shared_experts", hidden * shared),
        "mlp.fc1_latent_proj": hidden * latent,
        "mlp.fc2_latent_proj": hidden * latent,
    }


def _mlp_kinds(config: Config) -> list[Kind]:
    fields, recurrence, layers = config.fields, config.architecture.recurrence, range(config.depth)
    if recurrence in (Recurrence.ONLY, Recurrence.WITHOUT_KV_HEADS_OR_MLP):
        return config.kinds() or ["recurrent" for _ in layers]
    if fields.optional(*_EXPERTS) < 2 or fields.get("enable_moe_block") is False:
        return ["mlp" for _ in layers]
    if fields.get("mlp_layer_types"):
        listed = fields.listed(config.depth, "mlp_layer_types")
        return ["mlp" if each == "dense" else "experts" for each in listed]
    first = fields.optional("first_k_dense_replace", "num_dense_layers")
    period = fields.optional(*_SPARSE_PERIOD) or 1
    sparse = fields.items("moe_layers") or layers[first + period - 1 :: period]
    dense = fields.items("mlp_only_layers")
    return ["experts" if index in sparse and index not in dense else "mlp" for index in layers]


def _dense_widths(config: Config) -> list[int]:
    fields = config.fields
    if config.type.architecture == "openelm":
        factors = fields.listed(config.depth, "ffn_multipliers")
        if not all(isinstance(each, int | float) and 0 < each < 100 for each in factors):
            raise fields.wrong("ffn_multipliers", "hold numbers between 0 and 100")
        return [round(factor * config.hidden) for factor in factors]
    stated = fields.name_of(
        "intermediate_size_mlp",
        "shared_intermediate_size",
        "block_ff_dim",
        "intermediate_size",
        "ffn_hidden_size",
        "n_inner",
    )
    if not stated and not config.type.gated:
        return [4 * config.hidden] * config.depth
    widths = fields.per_layer(config.depth, stated or "intermediate_size")
    if fields.get("block_auto_adjust_ff_dim"):
        return [2 * width // 3 for width in widths]
    if fields.get("use_double_wide_mlp"):  # in the layers that have no cache of their own
        cached = config.depth - fields.optional("num_kv_shared_layers")
        return [width * (1 + (index >= cached)) for index, width in enumerate(widths)]
    return widths


def layer_embeddings(config: Config) -> int:
    """Some Gemmas look up a further vector for each token and layer."""
    width = config.fields.optional("hidden_size_per_layer_input")
    return width and width * config.depth * config.fields.count("vocab_size_per_layer_input")
