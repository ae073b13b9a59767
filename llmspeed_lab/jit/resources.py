"""What a kernel needs on an architecture. It takes nvcc, but no GPU.

ptxas knows the registers and the static shared memory. The block's size and the dynamic shared
memory are the launcher's choice, so the launcher is rehearsed: it runs in a child process, linked
against rehearsal.cpp in place of CUDA's runtime.
"""

import math
import os
import re
import subprocess
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from llmspeed_lab.errors import BuildError
from llmspeed_lab.jit import cache
from llmspeed_lab.jit.diagnostics import first_error
from llmspeed_lab.jit.occupancy import LaunchCheck, check_launch
from llmspeed_lab.jit.recipes import Recipe, gpu_recipe
from llmspeed_lab.jit.sources import read_source, write_sources
from llmspeed_lab.jit.toolkit_choice import toolkit_to_compile
from llmspeed_lab.jit.toolkits import OLD_PTXAS_COST, Toolkit
from llmspeed_lab.jit.variant import Origin, Variant
from llmspeed_lab.processes import run_within

_STAND_IN = Path(__file__).with_name("rehearsal.cpp")
_REHEARSAL_SECONDS = 10
_SHARED_WITHOUT_ASKING = 48 * 1024
_MAX_SIDES = {"gridDim": (2**31 - 1, 65_535, 65_535), "blockDim": (1024, 1024, 64)}
_REPORT = re.compile(
    r"Compiling entry function '(?P<function>\w+)'.*?"
    r"(?P<stack>\d+) bytes stack frame, (?P<stores>\d+) bytes spill stores.*?"
    r"Used (?P<registers>\d+) registers(?:[^\n]*? (?P<shared>\d+) bytes smem)?",
    re.DOTALL,
)
# ptxas passes these off as information: wgmmas made to run one at a time, a setmaxnreg ignored.
SILENT_SLOWDOWN = re.compile(r"\(C75\d\d\).*|Potential Performance Loss.*|.* is injected .*")
_BOUND = re.compile(r"\.entry (\w+)\([^{]*?\.maxntid (\d+)")


@dataclass(frozen=True)
class Resources:
    """What the compiler says of one `__global__` function."""

    function: str
    registers: int  # per thread, as are the next two
    spilled_bytes: int
    stack_bytes: int  # arrays that could not stay in registers
    static_shared_bytes: int


@dataclass(frozen=True)
class Usage:
    """A function, and one way in which it is launched. `threads` is None if it was not."""

    resources: Resources
    threads: int | None = None
    dynamic_shared_bytes: int = 0
    fault: str | None = None  # in the launch's configuration, whatever the resources

    @property
    def shared_bytes(self) -> int:
        return self.resources.static_shared_bytes + self.dynamic_shared_bytes

    def check(self, arch: int) -> LaunchCheck:
        return check_launch(self.resources.registers, self.threads or 1, self.shared_bytes, arch)

    def why_not(self, arch: int) -> str | None:
        """Why it cannot launch, if it cannot."""
        check = self.check(arch)
        return self.fault if check.fits else check.reason


def compile_resources(kernel: Variant) -> list[Resources]:
    """Compile with the loader's flags, and refuse what ptxas has had to slow down.

    A CPU build of torch cannot load CUDA sources, so this calls nvcc itself.
    """
    toolkit = toolkit_to_compile(kernel.target.arch)
    with tempfile.TemporaryDirectory() as folder:
        report = compile_in(Path(folder), recipe_to_compile(kernel, toolkit), toolkit, "-cubin")
    if slowdown := SILENT_SLOWDOWN.search(report):
        raise BuildError(f"ptxas has slowed {kernel.name} down: {slowdown[0]}")
    return _read_report(report)


def warn_of_slowdown(kernel: Variant, library: Path) -> None:
    """Passes on what ptxas said when it built `library`, if it had to slow the kernel down."""
    log = library.with_name(cache.LOG_NAME)
    if log.exists() and (slowdown := SILENT_SLOWDOWN.search(log.read_text(errors="replace"))):
        toolkit = kernel.target.toolkit()
        is_to_blame = toolkit.serialises_wgmma(kernel.target.arch)
        reason = f"{toolkit} {OLD_PTXAS_COST}" if is_to_blame else slowdown[0]
        warnings.warn(f"ptxas has slowed {kernel.name} down: {reason}", stacklevel=1)


def rehearse(kernel: Variant, calls: Iterable[bytes]) -> list[Usage]:
    """Each distinct launch that these packed parameters lead to, then the functions left over."""
    entry = _built_rehearsal(kernel)
    report = (entry / "report.txt").read_text(encoding="utf-8")
    compiled = {each.function: each for each in _read_report(report)}
    bounds = {symbol: int(threads) for symbol, threads in _BOUND.findall(report)}
    usages: list[Usage] = []
    functions: dict[str, Resources] = {}
    for params in [*calls] or [b""]:
        functions, bound, allowed = {}, {}, {}
        for event, address, *words in _events(entry / "rehearsal", params):
            if event == "function":
                symbol, *name = words
                functions[address] = replace(compiled[symbol], function=_short(" ".join(name)))
                bound[address] = bounds.get(symbol)
            elif event == "allow":
                allowed[address] = int(words[0])
            else:
                numbers = [int(word) for word in words]
                function = functions[address]
                usages.append(_usage(function, numbers, bound[address], allowed.get(address)))
    launched = {usage.resources for usage in usages}
    idle = [Usage(each) for each in reversed(functions.values()) if each not in launched]
    return [*dict.fromkeys(usages), *idle]


def _usage(function: Resources, launch: list[int], bound: int | None, allowed: int | None) -> Usage:
    """`launch` is the grid's three sides, the block's, and the dynamic shared bytes."""
    grid, block, dynamic = launch[:3], launch[3:6], launch[6]
    threads = math.prod(block)
    faults = [
        f"{name}.{axis} is {side:,}, but must be from 1 to {most:,}"
        for (name, limits), sides in zip(_MAX_SIDES.items(), (grid, block), strict=True)
        for axis, side, most in zip("xyz", sides, limits, strict=True)
        if not 1 <= side <= most
    ]
    if bound and threads > bound:
        faults.append(
            f"{threads:,} threads are {threads - bound:,} more than the {bound:,} "
            "of its __launch_bounds__"
        )
    if allowed is None:
        allowed = _SHARED_WITHOUT_ASKING - function.static_shared_bytes
    if dynamic > allowed:
        faults.append(
            f"{dynamic:,} bytes of dynamic shared memory are {dynamic - allowed:,} more than the "
            f"{allowed:,} that it is allowed: ask with cudaFuncSetAttribute(kernel, "
            f"cudaFuncAttributeMaxDynamicSharedMemorySize, {dynamic})"
        )
    return Usage(function, threads, dynamic, "; ".join(faults) or None)


def _short(signature: str) -> str:
    """`scale<true>`, from `void scale<true>(float*, int)`."""
    name = signature.replace("(anonymous namespace)::", "").removeprefix("void ")
    return re.sub(r"\((?:[^()]|\([^()]*\))*\)$", "", name)


def _events(program: Path, params: bytes) -> Iterator[list[str]]:
    """A launcher that crashes or hangs for want of real results has told us what came before."""
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}  # for calls that have no stand-in
    try:
        _, printed = run_within(_REHEARSAL_SECONDS, [program], environment=no_gpu, stdin=params)
    except OSError as error:
        raise BuildError(f"cannot run {program}: {error.strerror}") from None
    lines = re.findall(r"^@((?:function|allow|launch) 0x.*)\n", printed, re.M)
    return (line.split() for line in lines)


def recipe_to_compile(kernel: Variant, toolkit: Toolkit) -> Recipe:
    target = replace(kernel.target, imitated=False)
    source, needs, wrap = kernel.snapshot(), kernel.origin.needs, kernel.origin.free_standing
    recipe = gpu_recipe(
        kernel.name, source, kernel.defines, target, toolkit, needs, wrap_streams=wrap
    )
    return recipe.checking(kernel.params, kernel.origin.prefix)


def _built_rehearsal(kernel: Variant) -> Path:
    """The cache's entry with the program `rehearsal`, and `report.txt`."""
    toolkit = toolkit_to_compile(kernel.target.arch)
    recipe = recipe_to_compile(kernel, toolkit)
    files = recipe.files | {_STAND_IN.name: read_source(_STAND_IN)}
    recipe = replace(recipe, name="rehearsal", files=files)

    def build(folder: Path) -> list[Path]:
        report = _build_rehearsal(recipe, toolkit, folder, kernel.origin)
        (folder / "report.txt").write_text(report, encoding="utf-8")
        return [folder / "rehearsal", folder / "report.txt"]

    cache.fill(recipe.entry, build, f"Compiling {recipe.purpose} ...")
    return recipe.entry


def _build_rehearsal(recipe: Recipe, toolkit: Toolkit, folder: Path, origin: Origin) -> str:
    """Returns ptxas's report, followed by the launch bounds, which only the PTX has."""
    report = compile_in(folder, recipe, toolkit, "-c", "--keep")
    ptx = "".join(read_source(path) for path in folder.glob("*.ptx"))
    cudart = toolkit.cudart
    run_tool(
        recipe,
        folder,
        [str(recipe.compiler.path), "kernel.o", _STAND_IN.name, str(cudart), "-o", "rehearsal"],
        [f"-DLAUNCHER={origin.prefix}launch", f"-DFREE_STANDING={int(origin.free_standing)}"],
        [*recipe.link_flags, "-Wl,--wrap=main", "-Xlinker", f"-rpath={cudart.parent}"],
    )
    return "\n".join([report, *(bound[0] for bound in _BOUND.finditer(ptx))])


def compile_in(folder: Path, recipe: Recipe, toolkit: Toolkit, *how: str) -> str:
    """Returns what nvcc says."""
    write_sources(recipe.files, folder)
    nvcc = [str(toolkit.nvcc), "-ccbin", str(recipe.compiler.path)]
    return run_tool(recipe, folder, nvcc, recipe.flags, how, ["kernel.cu"])


def run_tool(recipe: Recipe, folder: Path, *parts: Iterable[str]) -> str:
    finished = subprocess.run(
        [word for part in parts for word in part],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    if finished.returncode:
        reason = first_error(finished.stdout, recipe.flags, files=recipe.files)
        raise BuildError(f"cannot build {recipe.purpose}: {reason}")
    return finished.stdout


def _read_report(report: str) -> list[Resources]:
    numbers = ("registers", "stores", "stack", "shared")
    return [
        Resources(found["function"], *(int(found[name] or 0) for name in numbers))
        for found in _REPORT.finditer(report)
    ]
