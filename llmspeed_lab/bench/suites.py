"""The races of the benchmarks: every one that a panel or a doc can show."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from llmspeed_lab.core import registry
from llmspeed_lab.core.case import Case
from llmspeed_lab.core.family import Family
from llmspeed_lab.core.stage import Stage
from llmspeed_lab.core.suites import Suite
from llmspeed_lab.dtypes import ALL_DTYPES
from llmspeed_lab.measure.contender import Contender

Races = dict[Case, list[Contender]]
Entry = tuple[Case, Sequence[Contender]]

BY_SIZE = "sizes"


def suites_of(family: Family) -> dict[str, Suite]:
    """Its own, and the headline case at each size of the speed panel."""
    by_size = Suite([family.case(size=size) for size in family.sizes.values])
    return {BY_SIZE: by_size, **family.suites}


def races_on(family: Family, suites: Iterable[Suite]) -> Races:
    return _merged(entry for suite in suites for entry in _entries_of_suite(family, suite))


def variants_of(stage: Stage[Any]) -> tuple[Case, list[Contender]]:
    case, tunings, *_ = registry.family(stage.family).variants[stage.name]
    return case, [Contender.of(stage, tuning) for tuning in tunings]


def everything() -> Races:
    """What `llmspeed-lab bench record` measures."""
    return _merged(entry for family in registry.families() for entry in _entries_of(family))


def _entries_of(family: Family) -> Iterator[Entry]:
    shown = Suite([case for dtype in ALL_DTYPES for case in family.panel_cases(dtype)])
    for suite in (shown, *family.suites.values()):
        yield from _entries_of_suite(family, suite)
    yield from (variants_of(stage) for stage in family.stages if stage.name in family.variants)


def _entries_of_suite(family: Family, suite: Suite) -> Iterator[Entry]:
    stages = [each for each in family.stages if not suite.stages or each.name in suite.stages]
    for case in suite.cases:
        yield case, [Contender.of(each) for each in stages if ALL_DTYPES[case.dtype] in each.dtypes]


def _merged(entries: Iterable[Entry]) -> Races:
    """Each case once, with all who race on it."""
    races: Races = {}
    for case, contenders in entries:
        if contenders:
            races[case] = list(dict.fromkeys([*races.get(case, []), *contenders]))
    return races
