"""What llama.cpp knows of each architecture, and a model's file therefore does not say."""

from dataclasses import dataclass
from enum import Enum, auto


class Recurrence(Enum):
    """Which layers keep a state of a fixed size."""

    NONE = auto()
    ONLY = auto()  # all, and there is no attention
    BESIDE_ATTENTION = auto()  # all, and they attend as well
    WITHOUT_KV_HEADS = auto()
    WITHOUT_KV_HEADS_OR_MLP = auto()
    BETWEEN_INTERVALS = auto()  # all but each `full_attention_interval`th


_LISTED = 0  # a period, where the file says of each layer whether it slides


@dataclass(frozen=True)
class Architecture:
    # The last layer in each period sees the whole context, and the others slide. With no period,
    # a window in the file saves nothing.
    period: int | None = None
    usual_window: int = 0
    recurrence: Recurrence = Recurrence.NONE
    latent: bool = False
    cached_layers: int | None = None  # later ones read the caches of these


_PLAIN = """
    arcee arctic baichuan bailingmoe bailingmoe2 bitnet bloom chameleon chatglm codeshell command-r
    dbrx deci deepseek dots1 ernie4_5 ernie4_5-moe exaone falcon gemma glm4 glm4moe gpt2 gptneox
    granite granitemoe grok grovemoe hunyuan-dense hunyuan-moe internlm2 jais jais2 llama minicpm
    minicpm3 minimax-m2 mistral3 mpt nemotron olmo olmoe openelm orion phi2 phi3 phimoe plamo plm
    qwen qwen2 qwen2moe qwen2vl qwen3 qwen3moe qwen3vl qwen3vlmoe refact seed_oss smollm3 stablelm
    starcoder starcoder2 xverse
"""


def _alike(names: str, architecture: Architecture) -> dict[str, Architecture]:
    return dict.fromkeys(names.split(), architecture)


ARCHITECTURES = {
    **_alike(_PLAIN, Architecture()),
    **_alike("deepseek2 mistral4", Architecture(latent=True)),
    **_alike("afmoe cohere2 exaone-moe exaone4 olmo2", Architecture(period=4)),
    **_alike("gemma4 mimo2 step35", Architecture(period=_LISTED)),
    "gemma2": Architecture(period=2, usual_window=4096),
    "gemma3": Architecture(period=6),
    "gemma3n": Architecture(period=5, cached_layers=20),
    "gpt-oss": Architecture(period=2),
    "llama4": Architecture(period=4, usual_window=8192),
    "plamo3": Architecture(period=8),
    **_alike("mamba mamba2", Architecture(recurrence=Recurrence.ONLY)),
    "falcon-h1": Architecture(recurrence=Recurrence.BESIDE_ATTENTION),
    **_alike(
        "granitehybrid jamba lfm2 lfm2moe plamo2",
        Architecture(recurrence=Recurrence.WITHOUT_KV_HEADS),
    ),
    **_alike(
        "nemotron_h nemotron_h_moe", Architecture(recurrence=Recurrence.WITHOUT_KV_HEADS_OR_MLP)
    ),
    **_alike("qwen3next qwen35 qwen35moe", Architecture(recurrence=Recurrence.BETWEEN_INTERVALS)),
}
