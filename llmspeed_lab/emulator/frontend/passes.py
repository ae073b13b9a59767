"""nvcc reads a source twice: for the device with `__CUDA_ARCH__` defined, and for the host without.

The emulator runs both sides in one program. It takes the device's text, and the host's wherever a
function runs on the host.
"""

from collections import Counter
from collections.abc import Hashable

from llmspeed_lab.emulator.frontend.outline import Declaration, Function
from llmspeed_lab.emulator.frontend.unit import Unit

_IS_ON_HOST = "!__builtin_is_constant_evaluated() && !emu::on_device()"


def merge_passes(device_text: str, host_text: str) -> str:
    device, host = Unit(device_text), Unit(host_text)
    on_device = _definitions(device)
    known = {each.qualified_name for each in _declarations(device)}
    counterparts = {each.span: on_device.get(key) for key, each in _definitions(host).items()}
    only_on_host: list[Declaration] = []
    for declaration in _declarations(host):
        if declaration.qualified_name not in known:
            only_on_host += [] if declaration.scope.is_class else [declaration]
        elif isinstance(declaration, Function) and (twin := counterparts.get(declaration.span)):
            _merge_bodies(device, twin, host, declaration)
            if only_on_host and all(each.scope == twin.scope for each in only_on_host):
                added = "".join(_excerpt(host, each.span) for each in only_on_host)
                device.prepend(twin.span.start, added + device.marker(twin.span.start))
                only_on_host.clear()
    return device.edited_text() + "".join(_excerpt(host, each.span) for each in only_on_host)


def _declarations(unit: Unit) -> list[Declaration]:
    outline = unit.outline
    everything = [*outline.functions, *outline.classes, *outline.variables]
    return sorted(everything, key=lambda each: each.span.start)


def _definitions(unit: Unit) -> dict[Hashable, Function]:
    """By a key that is the same in both passes."""
    seen: Counter[Hashable] = Counter()
    definitions: dict[Hashable, Function] = {}
    for function in unit.outline.functions:
        if function.body:
            signature = function.qualified_name, *(each.type for each in function.parameters)
            definitions[signature, seen[signature]] = function
            seen[signature] += 1
    return definitions


def _merge_bodies(device: Unit, kept: Function, host: Unit, other: Function) -> None:
    body, host_body = kept.body or range(0), other.body or range(0)
    if not other.runs_on_host or device.code.spell(body) == host.code.spell(host_body):
        return
    for_host = _excerpt(host, host_body) + device.marker(body.start)
    if kept.runs_on_device:
        device.prepend(body.start, f"{{ if ({_IS_ON_HOST}) {for_host} else")
        device.append(body.stop - 1, "}")
    else:
        device.remove(body)
        device.replace(body.start, for_host)


def _excerpt(unit: Unit, span: range) -> str:
    tokens = unit.code.tokens
    return unit.marker(span.start) + unit.text[tokens[span.start].start : tokens[span[-1]].end]
