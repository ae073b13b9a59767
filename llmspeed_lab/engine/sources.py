"""Where a model comes from: transformers' own object, safetensors here or on the hub, or GGUF."""

import functools
import json
import os
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from llmspeed_lab.checks import brief, label
from llmspeed_lab.dtypes import DTYPE_NAMES
from llmspeed_lab.engine.checkpoint import WITHOUT_TOKENIZER, Checkpoint, reading
from llmspeed_lab.engine.config import check_model_type, from_transformers
from llmspeed_lab.engine.gguf.checkpoint import GgufCheckpoint
from llmspeed_lab.engine.weights import EMBEDDING, HEAD, Weights, load_weights
from llmspeed_lab.errors import InputError
from llmspeed_lab.hub_names import hub_name
from llmspeed_lab.models.registration import import_transformers
from llmspeed_lab.planning.engine.matrices import Matrices
from llmspeed_lab.planning.sources.gguf_file import only_model_in
from llmspeed_lab.progress import progress

Tensors = dict[str, Callable[[], torch.Tensor]]  # each is read when it is asked for
_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"


def open_checkpoint(model: Any) -> Checkpoint:
    if not isinstance(model, str | os.PathLike):
        if isinstance(model, import_transformers().PreTrainedModel):
            return _InMemory(model)
        raise InputError(
            f"model is a {type(model).__name__}, but must be a transformers model, a name on "
            "Hugging Face, a checkpoint's folder or a GGUF file"
        )
    if name := hub_name(model):
        return _Files(name, functools.partial(_from_hub, name))
    path = Path(model).expanduser()
    if os.path.isdir(path) and any(path.glob("*.gguf")) and not any(path.glob("*.safetensors")):
        path = only_model_in(path, lacks="safetensors")
    if os.path.isfile(path):
        return GgufCheckpoint(path)
    if not os.path.isdir(path):
        raise InputError(f"{brief(os.fspath(model))} is a path, but no file or folder is there")
    return _Files(str(path), lambda file: path / file if (path / file).is_file() else None)


class _OfTransformers(Checkpoint):
    def __init__(self, origin: str, config: Any) -> None:
        self.name, self.config = origin or "the model", from_transformers(config)
        self.matrices, self.dtype = Matrices(self.config, self.config.tied), config.dtype
        self.load_tokenizer = functools.partial(_tokenizer_at, origin)
        self._end_tokens = config.eos_token_id

    def untie(self) -> bool:
        """As in transformers, a head that differs is not tied, whatever the config says."""
        if not self.config.tied or HEAD not in self._tensors:
            return False
        table = (self.config.vocabulary, self.config.hidden)
        head, embedding = self._read(HEAD, table), self._read(EMBEDDING, table)
        if torch.equal(head.to(embedding.device), embedding):
            return False
        self.config = replace(self.config, tied=False)
        self.matrices = Matrices(self.config, tied=False)
        return True

    def load(self, dtype: torch.dtype, device: torch.device, quantized_to: str | None) -> Weights:
        unread = {name for name in self._tensors if not name.endswith("rotary_emb.inv_freq")}
        unread.discard(HEAD)  # if tied, it is a copy

        def read(name: str, shape: tuple[int, ...]) -> torch.Tensor:
            unread.discard(name)
            return self._read(name, shape)

        weights = load_weights(self.config, read, dtype, device, quantized_to)
        if unread:
            raise InputError(f"{self.name} has {label(min(unread))}, which the engine would ignore")
        return weights

    def end_tokens(self) -> frozenset[int]:
        ids = self._generation_config().get("eos_token_id", self._end_tokens)
        return frozenset([ids] if isinstance(ids, int) else ids or ())

    def _read(self, name: str, shape: tuple[int, ...]) -> torch.Tensor:
        if name not in self._tensors:
            raise InputError(f"{self.name} has no tensor {name}")
        tensor = self._tensors[name]()
        if tensor.is_meta or tensor.dtype not in (*DTYPE_NAMES, torch.float64):
            found = f"{tensor.dtype} on {tensor.device}"
            raise InputError(f"{name} is {found}, but must hold floats of 16 bits or more")
        if tensor.shape != shape:
            found = str(list(tensor.shape))
            raise InputError(f"{name} has shape {found}, but the config makes it {list(shape)}")
        return tensor.detach()

    @functools.cached_property
    def _tensors(self) -> Tensors:
        return self._open_tensors()

    @abstractmethod
    def _open_tensors(self) -> Tensors: ...

    @abstractmethod
    def _generation_config(self) -> dict[str, Any]: ...


class Loaded(Checkpoint):
    """Stands in for a checkpoint, with weights that are in place already."""

    def __init__(self, weights: Weights) -> None:
        self.config, self.dtype, self._weights = weights.config, weights.norm.dtype, weights
        self.name, self.load_tokenizer = "the model", functools.partial(_tokenizer_at, "")

    def load(self, dtype: torch.dtype, device: torch.device, quantized_to: str | None) -> Weights:
        if dtype != self.dtype:
            raise InputError(f"the weights are {self.dtype}, but this engine runs in {dtype}")
        if quantized_to:
            raise InputError(f"the weights are in place, and cannot become {quantized_to}")
        return self._weights

    def end_tokens(self) -> frozenset[int]:
        return frozenset()


def _tokenizer_at(name: str) -> Any:
    if not name:
        raise InputError(f"the model does not say where its tokenizer is: {WITHOUT_TOKENIZER}")
    with reading(f"the tokenizer of {name}", f"; {WITHOUT_TOKENIZER}"):
        tokenizer = import_transformers().AutoTokenizer.from_pretrained(
            name, trust_remote_code=False
        )
    if len(tokenizer) <= len(tokenizer.all_special_tokens):  # what transformers makes of no files
        raise InputError(f"{name} has no tokenizer: {WITHOUT_TOKENIZER}")
    return tokenizer


class _InMemory(_OfTransformers):
    def __init__(self, model: Any) -> None:
        super().__init__(model.name_or_path, model.config)
        self._model, self.dtype = model, model.dtype

    def _open_tensors(self) -> Tensors:
        return {name: tensor.detach for name, tensor in self._model.state_dict().items()}

    def _generation_config(self) -> dict[str, Any]:
        return dict(vars(self._model.generation_config))


class _Files(_OfTransformers):
    def __init__(self, name: str, find: Callable[[str], Path | None]) -> None:
        self.name, self._find = name, find
        if (fields := self._json("config.json")) is None:
            raise InputError(f"{name} has no config.json")
        check_model_type(fields.get("model_type"))
        with reading(f"the config of {name}"):
            config = import_transformers().AutoConfig.for_model(**fields)
        super().__init__(name, config)

    def _open_tensors(self) -> Tensors:
        from safetensors import safe_open

        files = [_SINGLE]
        if not self._find(_SINGLE) and (index := self._json(_INDEX)):
            with reading(f"{_INDEX} of {self.name}"):
                files = sorted({Path(file).name for file in index["weight_map"].values()})
        tensors: Tensors = {}
        for file in files:
            if not (path := self._find(file)):
                raise InputError(f"{self.name} has no {label(file)}: the engine reads safetensors")
            with reading(f"{label(file)} of {self.name}", "; was its download cut short?"):
                opened: Any = safe_open(path, "pt")
            tensors |= {key: functools.partial(opened.get_tensor, key) for key in opened.keys()}  # noqa: SIM118
        return tensors

    def _generation_config(self) -> dict[str, Any]:
        return self._json("generation_config.json") or {}

    def _json(self, file: str) -> dict[str, Any] | None:
        if not (path := self._find(file)):
            return None
        with reading(f"{file} of {self.name}"):
            return dict(json.loads(path.read_bytes()))


def _from_hub(name: str, file: str) -> Path | None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    with progress(f"Fetching {file} of {name} ..."), reading(f"{file} of {name} on Hugging Face"):
        try:
            return Path(hf_hub_download(name, file))
        except EntryNotFoundError:  # offline, that is any file that has not been downloaded
            if file == "config.json":
                raise
            return None
