"""Makes the lab's attention known to Hugging Face transformers, which is an optional extra."""

import importlib
from types import ModuleType

from llmspeed_lab.errors import LabError
from llmspeed_lab.models.attention import attend
from llmspeed_lab.models.coverage import IMPLEMENTATION, check_models_that_choose_the_lab
from llmspeed_lab.models.masks import find_visible_keys

OLDEST_TRANSFORMERS = (5, 15)


class MissingExtra(LabError, ImportError):
    """transformers is not installed, or is too old."""


def register_with_transformers() -> None:
    """From now on, a model of transformers accepts `attn_implementation="llmspeed_lab"`.

    A model that would never call the kernels is refused when it is loaded or switched. This changes
    no other model and no default, and calling it again does no harm.
    """
    transformers = import_transformers()
    transformers.AttentionInterface.register(IMPLEMENTATION, attend)
    # Without this one, transformers would drop every mask, and padding would count as text.
    transformers.AttentionMaskInterface.register(IMPLEMENTATION, find_visible_keys)
    check_models_that_choose_the_lab(transformers.PreTrainedModel)


def import_transformers() -> ModuleType:
    remedy = 'pip install "transformers>={}.{}"'.format(*OLDEST_TRANSFORMERS)
    try:
        transformers = importlib.import_module("transformers")
    except ImportError as error:
        raise MissingExtra(f"this needs Hugging Face transformers ({error}): {remedy}") from error
    version = transformers.__version__
    if tuple(map(int, version.split(".")[:2])) < OLDEST_TRANSFORMERS:
        raise MissingExtra(f"transformers {version} is too old: {remedy}")
    return transformers
