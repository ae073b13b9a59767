"""The loads in a llama.cpp log, whatever was written before and around their entries."""

import re
from dataclasses import dataclass, field
from typing import Any

from llmspeed_lab.errors import InputError

MAX_ENTRIES = 200_000
ANY_GPU = r"(?:CUDA|ROCm|Vulkan|SYCL)(?:\d+|_Split)"
_LONGEST_VALUE = 8_000  # a list with a number for each layer

# llama.cpp begins an entry with the name of the function that wrote it.
WRITER = re.compile(
    r"(?:llm_load_\w{1,30}|llama_(?:model|new_context|init|context|kv_cache)\w{0,30}|print_info"
    r"|load_tensors|sched_reserve|resolve_fused_ops|load_model|common_init_\w{1,30}):"
)
_SETTING = re.compile(r"\w+:\s*([A-Za-z][\w. ]{0,40}?)\s{0,40}=\s*")
_DUMPED = re.compile(r"\w+:\s+-\s+kv\s+\d+:\s+([\w.-]+)\s+(?:arr\[str,|[\w\[\],]+\s+=\s*)")
_DRAFT = re.compile(r"loading\s+draft\s+model|creating\s+MTP\s+draft")
_WHOLE = re.compile(r"\d{1,18}(?![.,]?\d)")
_LIST = re.compile(r"\[((?:[\d\s,]|true|false)+)\]")
_SIZE = r"(\d{1,12}(?:[.,]\d{1,6})?) ([KMGT])i?B"  # old builds wrote MB for MiB


@dataclass
class Load:
    """A model with its first context, or a further context by itself."""

    draft: bool = False
    entries: list[str] = field(default_factory=list)
    printed: dict[str, str] = field(default_factory=dict)  # what follows each name and its "="
    dumped: dict[str, str] = field(default_factory=dict)  # the same, from the file's metadata

    @property
    def architecture(self) -> str | None:
        stated = self.printed.get("arch") or self.dumped.get("general.architecture", "")
        word = re.match(r"[\w.-]+", stated)
        return word[0] if word else None

    @property
    def name(self) -> str:
        stated = self.printed.get("general.name") or self.dumped.get("general.name", "")
        return stated.partition("\n")[0].strip()

    @property
    def is_main_model(self) -> bool:
        """Not a tokenizer that is read by itself, an encoder of images or a draft model."""
        vocabulary_only = self.printed.get("vocab_only", "").startswith("1")
        return not (vocabulary_only or self.draft or self.architecture in ("clip", None))

    def find(self, pattern: str) -> list[Any]:
        """A space in the pattern stands for any padding, or the place where a line was wrapped."""
        return re.findall(pattern.replace(" ", r"\s*"), "\n".join(self.entries), re.DOTALL)

    def sizes(self, before: str, after: str = "") -> list[int]:
        """In bytes. Those of 0, which a rehearsal prints, are left out."""
        found = self.find(f"{before} {_SIZE}{after}")
        sizes = (float(n.replace(",", ".")) * 1024 ** "BKMGT".index(unit) for n, unit in found)
        return [round(size) for size in sizes if size]

    def on_gpus(self, buffer: str) -> list[int]:
        return self.sizes(f"{ANY_GPU} {buffer}buffer size =")

    def refused(self) -> list[int]:
        """The last allocation that failed. Other backends than CUDA tell of only a piece of it."""
        return self.sizes("allocating", r" on device \d+: cudaMalloc failed")[-1:]


def loads_in(text: str) -> list[Load]:
    loads, draft_is_next = [Load()], False
    for entry in _entries(text):
        setting = _SETTING.match(entry)
        again = setting and setting[1] in {"arch", "n_seq_max", "n_ctx"} & loads[-1].printed.keys()
        if again or entry.startswith("llama_model_loader: loaded meta data"):
            loads.append(Load(draft_is_next))
            draft_is_next = False
        draft_is_next |= bool(_DRAFT.search(entry))
        loads[-1].entries.append(entry)
        if named := setting or _DUMPED.match(entry):
            values = loads[-1].printed if setting else loads[-1].dumped
            values[named[1]] = entry[named.end() :][:_LONGEST_VALUE]
    return loads


def _entries(text: str) -> list[str]:
    """Each runs up to the next, so that a paste may have lost line ends, or gained some."""
    if len(WRITER.split(text, MAX_ENTRIES + 1)) > MAX_ENTRIES + 1:
        raise InputError(f"the log has over {MAX_ENTRIES:,} entries: give only the model's loading")
    # A terminal cuts its lines at one width, even within a word.
    width = max(map(len, re.findall(rf"(?m)^.*{WRITER.pattern}.*", text)), default=0)
    text = re.sub(rf"(?m)^(.{{{width}}})\n(?!.*{WRITER.pattern})", r"\1", text)
    text = text.replace('\\n"', "\n")  # as in a container's JSON log
    starts = [found.start() for found in WRITER.finditer(text)]
    return [text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=False)]


def value_of(text: str) -> Any:
    """A number or a list. Anything else stays text, so that an error can show it."""
    if number := _WHOLE.match(text):
        return int(number[0])
    if listed := _LIST.match(text):
        items = listed[1].replace("true", "1").replace("false", "0")
        return [int(item) for item in re.findall(r"\d{1,18}", items)]
    return text.partition("\n")[0]
