"""Finds out whether a model that is given the lab's attention will really call it.

transformers accepts a registered name for any model, even one that never looks the name up, and
has no hook for refusing. So three methods of its base class get a check, for this name alone.
"""

import functools
import inspect
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any, NoReturn

import torch

from llmspeed_lab.errors import InputError
from llmspeed_lab.models.masks import USE_EAGER

IMPLEMENTATION = "llmspeed_lab"
_BASE_MODULE = "transformers.modeling_utils"
_LOOKUPS = {"ALL_ATTENTION_FUNCTIONS", "AttentionInterface", "get_interface"}


@functools.cache  # so that it wraps them once
def check_models_that_choose_the_lab(base: Any) -> None:
    validate, finish, switch = (
        base.get_correct_attn_implementation,
        base.post_init,
        base.set_attn_implementation,
    )

    @functools.wraps(validate)
    def before_building(model: Any, requested_attention: Any, *args: Any, **options: Any) -> Any:
        if requested_attention == IMPLEMENTATION:
            _explain_missing_classes(type(model).__module__)
        return validate(model, requested_attention, *args, **options)

    @functools.wraps(finish)
    def after_building(model: Any) -> None:
        finish(model)
        chosen = list(_given_to_the_lab(model, base))
        if chosen and not _is_being_built_into_another(model, base):
            for part in chosen:
                _require_a_caller(part)
                _warn_of_the_rest(part)

    @functools.wraps(switch)
    def on_switching(model: Any, attn_implementation: Any, *args: Any, **options: Any) -> None:
        if IMPLEMENTATION not in _names_in(attn_implementation):
            switch(model, attn_implementation, *args, **options)
            return
        _require_a_caller(model)
        before = model.config._attn_implementation
        switch(model, attn_implementation, *args, **options)
        if not any(map(_calls_the_lab, model.modules())):  # its layers have configs of their own
            model.config._attn_implementation = before
            raise InputError(
                f"transformers does not pass this switch on to the layers of "
                f'{type(model).__name__}: load it with attn_implementation="{IMPLEMENTATION}"'
            )
        if attn_implementation == IMPLEMENTATION:
            _warn_of_the_rest(model)

    base.get_correct_attn_implementation = before_building
    base.post_init = after_building
    base.set_attn_implementation = on_switching


def _explain_missing_classes(module: str) -> None:
    """Some models keep a class for each implementation, and would fail with a bare KeyError."""
    for name, table in vars(sys.modules[module]).items():
        if name.endswith("ATTENTION_CLASSES"):
            table.setdefault(IMPLEMENTATION, functools.partial(_refuse_to_build, table["eager"]))


def _refuse_to_build(own_class: type, *args: object, **options: object) -> NoReturn:
    _refuse(own_class, "computes attention by its own code")


def _names_in(choice: object) -> list[object]:
    """A choice is one name, or a dictionary with a choice for each part of the model."""
    if isinstance(choice, dict):
        return [name for part in choice.values() for name in _names_in(part)]
    return [choice]


def _given_to_the_lab(module: Any, base: Any) -> Iterator[torch.nn.Module]:
    """The whole model, or those parts of it for which a dictionary chose the lab."""
    if isinstance(module, base) and module.config._attn_implementation == IMPLEMENTATION:
        yield module
    else:
        for child in module.children():
            yield from _given_to_the_lab(child, base)


def _is_being_built_into_another(model: torch.nn.Module, base: type) -> bool:
    """Such a model inherits the choice, and need have no attention: it may be a ResNet."""
    builders = (
        frame.f_locals.get("self")
        for frame, _ in traceback.walk_stack(None)
        if frame.f_code.co_name == "__init__"
    )
    return any(isinstance(builder, base) and builder is not model for builder in builders)


def _require_a_caller(model: torch.nn.Module) -> None:
    kinds: set[type] = {type(layer) for layer in model.modules()}
    if any(map(_looks_attention_up, kinds)):
        return
    if own := _listed(_attention_on_pytorch(model)):
        _refuse(type(model), f"computes attention by its own code, in {own}")
    _refuse(type(model), "has no layer that asks transformers for an attention function")


def _refuse(kind: type, reason: str) -> NoReturn:
    raise InputError(
        f"{kind.__name__} {reason}, so it would never call the lab's kernels: {USE_EAGER}"
    )


def _warn_of_the_rest(model: torch.nn.Module) -> None:
    if rest := _listed(_attention_on_pytorch(model)):
        warnings.warn(
            f"only some of {type(model).__name__}'s attention runs on the lab's kernels: that in "
            f"{rest} stays on PyTorch's",
            stacklevel=3,
        )


def _attention_on_pytorch(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    for layer in module.children():
        if not type(layer).__name__.endswith("Attention"):
            yield from _attention_on_pytorch(layer)
        elif not any(map(_calls_the_lab, layer.modules())):
            yield layer


def _calls_the_lab(layer: torch.nn.Module) -> bool:
    kind: type = type(layer)
    chosen = getattr(getattr(layer, "config", None), "_attn_implementation", IMPLEMENTATION)
    return chosen == IMPLEMENTATION and _looks_attention_up(kind)


@functools.cache
def _looks_attention_up(kind: type) -> bool:
    """Whether a method does, or a function that a method calls."""
    methods = _functions(method for _, method in inspect.getmembers(kind, inspect.isfunction))
    called = _functions(
        method.__globals__.get(name) for method in methods for name in method.__code__.co_names
    )
    return any(_LOOKUPS.intersection(each.__code__.co_names) for each in methods + called)


def _functions(candidates: Iterable[Any]) -> list[FunctionType]:
    """Without their decorators, and without the base class's, which only validate the name."""
    bare = (inspect.unwrap(each) for each in candidates if inspect.isfunction(each))
    return [each for each in bare if inspect.isfunction(each) and each.__module__ != _BASE_MODULE]


def _listed(layers: Iterator[torch.nn.Module]) -> str:
    return ", ".join(sorted({type(layer).__name__ for layer in layers}))
