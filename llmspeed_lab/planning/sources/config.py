"""The language model in a config.json: which type it is, and what each of its layers does."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from llmspeed_lab.planning.sources.architectures import ARCHITECTURES, Recurrence
from llmspeed_lab.planning.sources.fields import MAX_LAYERS, Fields
from llmspeed_lab.planning.sources.model_types import MODEL_TYPES, ModelType

Kind = Literal["full", "sliding", "recurrent", "mlp", "experts"]

_SPELLINGS: dict[Kind, tuple[str, ...]] = {
    "full": ("full_attention", "attention", "*"),
    "sliding": ("sliding_attention", "chunked_attention"),
    "recurrent": ("linear_attention", "mamba", "conv", "M"),
    "mlp": ("mlp", "-"),
    "experts": ("moe", "E"),
}
_LISTS_OF_KINDS = ("layer_types", "layers_block_type", "hybrid_override_pattern")
_DEPTH = ("num_hidden_layers", "n_layer", "num_layers", "num_transformer_layers")
_QUANTISATION = ("quantization_config", "quantization")
_SHARED_WITH_TEXT = ("vocab_size", "tie_word_embeddings", "dtype", "torch_dtype", *_QUANTISATION)
_NOT_LIKE_LLAMA = re.compile(r"window|layer_types|chunk|mamba|ssm|linear|hybrid|attn_layer|state_s")
# Keys that change a size in other people's models, in ways that the planner does not follow.
_NOT_FOLLOWED = re.compile(
    r"^(?!moe_latent_size).*latent|cross_att|^index_|block_configs|^(kv_shar|kv_reuse|use_cla|swa_)"
    r"|^(moe_num|num_shared|num_routed)_experts?$|^expert_\w+_(size|dim)$|moe_layer_freq"
)


class Config:
    def __init__(self, values: Mapping[str, Any], origin: str) -> None:
        fields = typed = Fields(values, origin)
        nested = fields.name_of("text_config", "llm_config", "language_config")
        if nested:
            fields = fields.nested(nested)
            if fields.name_of("model_type", "architectures") or not typed.name_of("model_type"):
                typed = fields
        self.type = _model_type(typed)
        if nested:
            shared = {name: values[name] for name in _SHARED_WITH_TEXT if name in values}
            inherited = {**self.type.nested_defaults, **shared}
            fields = replace(fields, values={**inherited, **fields.values})
        for name, value in fields.values.items():
            usual = not value or (name, value) == ("moe_layer_freq", 1)
            if not usual and _NOT_FOLLOWED.search(str(name)):
                raise fields.wrong(name, "be absent: the planner cannot size what it changes")
        self.fields, self.architecture = fields, ARCHITECTURES[self.type.architecture]
        self.multimodal = bool(nested) or "vision_config" in values
        self.hidden = fields.count("hidden_size", "n_embd", "n_embed", "d_model", "model_dim")
        listed = len(fields.items("layers_block_type")[:MAX_LAYERS])
        self.depth = listed or fields.count(*_DEPTH, most=MAX_LAYERS)
        tied = fields.get("tie_word_embeddings", "tie_embedding")
        self.tied = self.type.tied if tied is None else bool(tied)
        self.quantisation = fields.nested(fields.name_of(*_QUANTISATION) or _QUANTISATION[0])

    def kinds(self) -> list[Kind] | None:
        """Of each layer, or None where the architecture's own pattern holds."""
        fields, layers = self.fields, range(self.depth)
        recurrence = self.architecture.recurrence
        if recurrence in (Recurrence.ONLY, Recurrence.BESIDE_ATTENTION):
            return None
        if name := fields.name_of(*_LISTS_OF_KINDS):
            return self._listed_kinds(name)
        if recurrence in (Recurrence.NONE, Recurrence.BETWEEN_INTERVALS):
            return None
        if name := fields.name_of("attn_layer_indices", "full_attn_idxs"):
            attending: Sequence[int] = fields.items(name)
            if len(attending) > len(layers) or any(each not in layers for each in attending):
                raise fields.wrong(name, f"list layers from 0 to {layers[-1]}")
        elif period := fields.optional("attn_layer_period"):
            attending = layers[fields.optional("attn_layer_offset") :: period]
        else:
            raise fields.missing("layer_types")
        return ["full" if index in attending else "recurrent" for index in layers]

    def _listed_kinds(self, name: str) -> list[Kind]:
        hybrid = self.architecture.recurrence is not Recurrence.NONE
        possible = [kind for kind in _SPELLINGS if hybrid or kind in ("full", "sliding")]
        kinds = {spelling: kind for kind in possible for spelling in _SPELLINGS[kind]}
        entries = self.fields.listed(self.depth, name)
        for entry in entries:
            if not isinstance(entry, str) or entry not in kinds:
                raise self.fields.wrong(name, "be a kind of layer that this model_type has", entry)
        return [kinds[entry] for entry in entries]


def _model_type(fields: Fields) -> ModelType:
    name = fields.name_of("model_type", "architectures")
    if name is None:  # a config that was written by hand, which may hold only the usual sizes
        if any(_NOT_LIKE_LLAMA.search(str(key)) and value for key, value in fields.values.items()):
            raise fields.missing("model_type")
        return MODEL_TYPES["deepseek_v3" if fields.get("kv_lora_rank") else "llama"]
    stated = fields.get(name)
    first = stated[0] if isinstance(stated, list) and stated else stated
    spelled = _plainly(first) if isinstance(first, str) else None
    for known, model_type in MODEL_TYPES.items():
        if _plainly(known) == spelled:
            return model_type
    raise fields.wrong(name, "be one whose cache the planner can size")


def _plainly(name: str) -> str:
    """The same for a type, its language part and its class: gemma3_text, Gemma3ForCausalLM."""
    return re.sub(r"_text$|For(CausalLM|ConditionalGeneration)$|LMHeadModel$|_", "", name).lower()
