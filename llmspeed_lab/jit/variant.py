"""A variant is one source file with one set of `-D` flags, for one target."""

from dataclasses import dataclass
from pathlib import Path

from llmspeed_lab.jit.recipes import NO_DEPENDENCIES, Defines, Dependencies
from llmspeed_lab.jit.sources import Snapshot, take_snapshot
from llmspeed_lab.jit.structs import Struct
from llmspeed_lab.jit.target import Target


@dataclass(frozen=True)
class Origin:
    """Whose source it is, which decides how far it is trusted."""

    readers: bool = False  # the emulator watches for endless loops
    checked: bool = False  # and checks every access, traced or not
    free_standing: bool = False  # no stage, but launchers wrapped by cuda/common/launchers.cuh
    needs: Dependencies = NO_DEPENDENCIES

    @property
    def prefix(self) -> str:
        """Of the names that the library exports."""
        return "lab_" if self.free_standing else ""


SHIPPED = Origin()


@dataclass(eq=False)
class Variant:
    name: str
    source: Path
    defines: Defines
    target: Target
    origin: Origin
    params: Struct | None = None  # what its launcher takes, which every build then checks

    def snapshot(self) -> Snapshot:
        return take_snapshot(self.source, self.origin.needs.include, self.origin.needs.stand_ins)
