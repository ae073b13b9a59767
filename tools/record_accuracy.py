"""Records what quantising does to a small real model, for lesson 75. It takes no GPU."""

import statistics
from collections.abc import Callable
from typing import Any

import msgspec
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import llmspeed_lab as lab
from llmspeed_lab.bench.results import significant
from llmspeed_lab.lessons.weights_blocks.accuracy import ONE_SCALE_A_ROW, RECORD, Accuracy, Damage
from llmspeed_lab.stored import write_whole

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLE = "model.layers.15.mlp.down_proj"
BITS = {"Q8_0": 8.5, "Q6_K": 6.5625, "Q4_K": 4.5, "Q4_0": 4.5, ONE_SCALE_A_ROW: 4}
TOPICS = (
    *("the tides", "a sorting algorithm", "baking bread", "the Roman Empire"),
    *("prime numbers", "learning a language", "how vaccines work", "a long train journey"),
)
NEW_TOKENS = 128


def own_text(model: Any) -> torch.Tensor:
    """Token ids [topics, length]. Text drawn from the model itself is what it expects to see."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    assert tokenizer is not None
    openings = tokenizer([f"This essay is about {topic}. It" for topic in TOPICS]).input_ids
    prompts = torch.tensor([ids[: min(map(len, openings))] for ids in openings])
    torch.manual_seed(0)
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    text: torch.Tensor = model.generate(
        prompts, attention_mask=torch.ones_like(prompts), do_sample=True, **lengths
    )
    return text


def rounded_weights(weight: torch.Tensor, kind: str) -> torch.Tensor:
    """The model's rows of 576 are no multiple of 256, so a K block may run on into the next row."""
    if kind == ONE_SCALE_A_ROW:
        scale = weight.gather(1, weight.abs().argmax(1, keepdim=True)) / -8
        return (weight / scale).round().clamp(-8, 7) * scale
    return lab.quantize_weight(weight.view(-1, 256), kind).dequantize().view_as(weight)


def as_integers(x: torch.Tensor, largest: int) -> torch.Tensor:
    groups = x.unflatten(-1, (-1, 32))
    step = groups.abs().amax(-1, keepdim=True) / largest
    return ((groups / step).round() * step).flatten(-2)


def relative_error(rounded: torch.Tensor, exact: torch.Tensor) -> float:
    return float((rounded - exact).norm() / exact.norm())


def mean(errors: list[float]) -> float:
    return significant(statistics.fmean(errors))


def inputs_of(layers: dict[str, Any], run: Callable[[], object]) -> dict[Any, torch.Tensor]:
    seen: dict[Any, torch.Tensor] = {}
    hooks = [
        layer.register_forward_pre_hook(lambda layer, args: seen.update({layer: args[0][0]}))
        for layer in layers.values()
    ]
    run()
    for hook in hooks:
        hook.remove()
    return seen


@torch.no_grad()
def measure() -> Accuracy:
    model: Any = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    layers = {name: m for name, m in model.named_modules() if isinstance(m, torch.nn.Linear)}
    own = {layer: layer.weight.data for layer in layers.values()}
    text = own_text(model)
    inputs = inputs_of(layers, lambda: model(text[:1]))
    outputs = {layer: x @ own[layer].T for layer, x in inputs.items()}

    def predictions() -> torch.Tensor:
        logits: torch.Tensor = model(text[:, :-1], logits_to_keep=NEW_TOKENS).logits
        return logits.log_softmax(-1)

    def output_error(round_x: Callable[[torch.Tensor], torch.Tensor]) -> float:
        return mean([relative_error(each(round_x(x)), outputs[each]) for each, x in inputs.items()])

    exact, by_type = predictions(), {}
    output_errors = {
        "x to 8-bit integers": output_error(lambda x: as_integers(x, 127)),
        "x to BF16": output_error(lambda x: x.bfloat16().float()),
        "x to 16-bit integers": output_error(lambda x: as_integers(x, 32767)),
    }
    for kind, bits in BITS.items():
        for layer, weight in own.items():  # a new parameter, so that the embedding stays
            layer.weight = torch.nn.Parameter(rounded_weights(weight, kind))
        found = predictions()
        by_type[kind] = Damage(
            bits,
            mean([relative_error(layer.weight, weight) for layer, weight in own.items()]),
            significant(float((found.argmax(-1) != exact.argmax(-1)).float().mean())),
            significant(float((exact.exp() * (exact - found)).sum(-1).mean())),
        )
        if kind in ("Q8_0", "Q4_K"):
            output_errors[f"weights to {kind}"] = output_error(lambda x: x)
    sample = own[layers[SAMPLE]][0, :256].tolist()
    return Accuracy(MODEL, len(TOPICS) * NEW_TOKENS, by_type, output_errors, SAMPLE, sample)


if __name__ == "__main__":
    write_whole(RECORD, msgspec.json.encode(measure()).decode() + "\n")
