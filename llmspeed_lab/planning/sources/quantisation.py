"""How many bits a checkpoint's weights take, by its config. Each matrix may have its own."""

import fnmatch
import re
from collections.abc import Iterator, Mapping

from llmspeed_lab.planning.sources.config import Config
from llmspeed_lab.planning.sources.fields import Fields
from llmspeed_lab.planning.weight_types import Precision

MAX_PATTERNS = 5_000
_EMBEDDINGS, _OUTPUT = "model.embed_tokens", "lm_head"
_DTYPE_BITS = {"float32": 32, "float16": 16, "bfloat16": 16}
_SCALE_BITS = 0.25  # about what the usual groups of 32 to 128 weights add
_METHOD_BITS = {"nvfp4": 4.5, "mxfp4": 4.25, "w4a": 4.25, "fp8": 8.25, "w8a": 8.25}
_EXCEPTIONS = re.compile(r"ignore|exclude|to_not_convert|skip_modules")
_KNOWN = re.compile(rf"{_EXCEPTIONS.pattern}|config_groups|kv_cache|producer|meta$|block_size")
# Matrices that are too small to count, or no part of the language model.
_UNCOUNTED = re.compile(
    r"norm|gate(?!_proj|_up)|router|conv1d|bias|embed|lm_head|in_proj_[zab]|shared_expert|mtp"
    r"|per_layer|vis|image|audio|project|merger"
)
_SYNONYMS = {
    r"^(re:\^?)?((model|language_model|backbone|transformer)\\?\.)+(?=layers|embed)": r"\1model.",
    r"block_sparse_moe|feed_forward": "mlp",
    r"switch_mlp": "experts.0",
    r"(?<=experts\.)\d+": "0",  # one stands for all
    r"shared_expert\b": "shared_experts",
    r"\bmamba\b": "linear_attn",
    r"in_proj_qkvz?": "in_proj",
    r"\bw1\b": "gate_proj",
    r"\bw2\b": "down_proj",
    r"\bw3\b": "up_proj",
    r"\.(weight)?$": "",
}


def plain_precision(config: Config) -> Precision:
    """The layers before they are quantised, and the two tables, which only MLX quantises."""
    name = config.fields.name_of("dtype", "torch_dtype")
    dtype = str(config.fields.get(name) if name else config.type.dtype).removeprefix("torch.")
    if name and dtype not in _DTYPE_BITS:
        raise config.fields.wrong(name, f"be one of {', '.join(_DTYPE_BITS)}")
    mlx = config.fields.nested("quantization")
    tables = _bits(mlx) if mlx.get("bits") else _DTYPE_BITS[dtype]
    return Precision(_DTYPE_BITS[dtype], tables, tables)


def precision_of(config: Config, matrices: Mapping[str, int]) -> Precision:
    plain = plain_precision(config)
    bits = dict.fromkeys(matrices, plain.layers)
    bits |= {_EMBEDDINGS: plain.embeddings, _OUTPUT: plain.output}
    rules = {}
    for owner, key, written, width in _rules(config.quantisation, plain.layers):
        if not isinstance(written, str) or len(written) > 500:
            raise owner.wrong(key, "be a module's name", written)
        pattern = written
        for theirs, ours in _SYNONYMS.items():
            pattern = re.sub(theirs, ours, pattern)
        rules[pattern] = owner, key, written, width
        if len(rules) > MAX_PATTERNS:
            raise owner.wrong(key, f"name at most {MAX_PATTERNS:,} modules")
    for pattern, (owner, key, written, width) in rules.items():
        found = list(matrices) if pattern == "Linear" else _matching(pattern, list(bits))
        layer = re.search(r"layers\\?\.(\d{1,9})", pattern)  # one past the last predicts further
        if not (found or _UNCOUNTED.search(pattern) or (layer and int(layer[1]) >= config.depth)):
            raise owner.wrong(key, "be a matrix that the planner knows", written)
        bits |= dict.fromkeys(found, width)
    mean = sum(bits[name] * count for name, count in matrices.items()) / sum(matrices.values())
    return Precision(mean, bits[_EMBEDDINGS], bits[_OUTPUT])


def _rules(scheme: Fields, plain: float) -> Iterator[tuple[Fields, str, object, float]]:
    """Where each pattern of names stands, the pattern, and its bits. A later rule prevails."""
    groups = scheme.nested("config_groups")
    if scheme.values and not groups.values and scheme.get("quant_algo") != "MIXED_PRECISION":
        yield scheme, "", "Linear", _bits(scheme)
    listed = map(groups.nested, groups.values)
    for group in sorted(listed, key=lambda each: "Linear" not in each.items("targets")):
        bits = _bits(group.nested("weights")) if group.get("weights") else plain
        yield from ((group, "targets", name, bits) for name in group.items("targets") or ["Linear"])
    for key, value in scheme.values.items():
        if key in ("quantized_layers", "extra_config", "dynamic"):  # ModelOpt, AutoRound, GPTQ
            for name in (each := scheme.nested(key)).values:
                bits = plain if str(name).startswith("-:") else _bits(each.nested(name))
                yield scheme, key, re.sub(r"^[-+]:", "re:", str(name)), bits
        elif "." in str(key) or key == _OUTPUT:  # MLX, and GPTQ's switch
            own = scheme.nested(key) if isinstance(value, Mapping) else scheme
            yield scheme, key, key, _bits(own) if value else plain
        elif isinstance(value, list | Mapping) and value and not _KNOWN.search(str(key)):
            raise scheme.wrong(key, "be empty: the planner does not know what it changes")
    for key in filter(_EXCEPTIONS.search, map(str, scheme.values)):
        yield from ((scheme, key, pattern, plain) for pattern in scheme.items(key))


def _bits(scheme: Fields) -> float:
    for bits in (4, 8):
        if scheme.get(f"load_in_{bits}bit"):
            return bits + _SCALE_BITS
    method = scheme.name_of("quant_algo", "quant_method")
    if method and not scheme.name_of("bits", "w_bit"):
        for name, known in _METHOD_BITS.items():
            if name in str(scheme.get(method)).lower():
                return known
        raise scheme.wrong(method, "be one whose bits the planner knows")
    # A group has an 8-bit scale if its weights are floats, and in MLX a 16-bit shift besides.
    scale = 8 if scheme.get("type") == "float" else 16 if method or scheme.get("type") else 32
    group = scheme.get("group_size")
    share = scale / group if isinstance(group, int) and group > 0 else 0
    return scheme.count("bits", "w_bit", "num_bits", most=32) + max(share, _SCALE_BITS)


def _matching(pattern: str, names: list[str]) -> list[str]:
    """A name or a glob stands for the modules within it too. After "re:" comes a regex."""
    if not pattern.startswith("re:"):
        return [name for name in names if fnmatch.fnmatchcase(f".{name}.", f"*.{pattern}.*")]
    if re.search(r"\)[*+{]", pattern) or len(re.findall(r"[*+?{]", pattern)) > 5:
        return []  # it could take for ever
    try:
        return list(filter(re.compile(pattern.removeprefix("re:")).match, names))
    except re.error:
        return []
