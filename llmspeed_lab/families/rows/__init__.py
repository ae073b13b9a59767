"""Row kernels: the ops between a model's matmuls, which are bound by memory."""

from llmspeed_lab.families.rows.case import AddCase, NormCase, SoftmaxCase, SumCase, SwigluCase
from llmspeed_lab.families.rows.families import FAMILIES
from llmspeed_lab.families.rows.ops import rms_norm, sample, softmax, swiglu
from llmspeed_lab.families.rows.sample_case import SampleCase, gumbel_noise, kept_probabilities
from llmspeed_lab.families.rows.stages.rms_norm import RMS_NORM
from llmspeed_lab.families.rows.stages.sample import SAMPLE, Sampling
from llmspeed_lab.families.rows.stages.swiglu import SWIGLU

__all__ = ["FAMILIES", "rms_norm", "sample", "softmax", "swiglu"]
# For the engine.
__all__ += ["RMS_NORM", "SAMPLE", "SWIGLU", "Sampling"]
# For the lessons on this subject, and for nothing else.
__all__ += [
    "AddCase",
    "NormCase",
    "SampleCase",
    "SoftmaxCase",
    "SumCase",
    "SwigluCase",
    "gumbel_noise",
    "kept_probabilities",
]
