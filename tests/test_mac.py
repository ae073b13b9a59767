"""The emulator under tools that have the habits of a Mac's.

Apple's linker records a library's name at the time of its own linking in whatever links against
it, as -soname does. It leaves line numbers in the object files, where only dsymutil finds them,
and there is no addr2line, but atos.
"""

import os
import shutil
import sys

import pytest

from tests.support import fork_python, output_of
from tests.test_toolchain import write

COMPILER = """
if "-dM" in arguments:
    print("#define __MACH__ 1", flush=True)
if "-shared" in arguments:
    if any("as-needed" in word for word in arguments):
        sys.exit("ld: unknown option: --as-needed")
    output = arguments[arguments.index("-o") + 1]
    named = [word for word in arguments if word.startswith("-Wl,-install_name,")]
    name = named[0].rpartition(",")[2] if named else output
    arguments = [word for word in arguments if word not in named] + ["-Wl,-soname," + name]
    run([REAL, "-Wl,--no-as-needed", *arguments], check=True)
    os.rename(output, "lines.o")
    arguments = ["-Wl,--no-as-needed", *arguments, "-Wl,--strip-debug"]
os.execv(REAL, [REAL, *arguments])
"""
DSYMUTIL = """
_, library, _, output = arguments
shutil.copy(os.path.join(os.path.dirname(library), "lines.o"), output)
"""
ATOS = """
assert arguments[:3] == ["-i", "-fullPath", "-o"]
for address in sys.stdin.read().split():
    found = run([ADDR2LINE, "-i", "-e", arguments[3], address], capture_output=True, text=True)
    places = re.findall(r"^(/.*:\\d+)", found.stdout, re.MULTILINE)
    print(*[f"f(int*) (in library.so) ({place})" for place in places] or [address], "", sep="\\n")
"""
READER = '''
import torch, llmspeed_lab as lab
module = lab.compile_kernel("""
__global__ void fill(int* x) {
  x[threadIdx.x] = 7;
}
extern "C" void run(int* x, int threads) { fill<<<1, threads>>>(x); }
""")
x = torch.zeros(2, dtype=torch.int32)
module.run(x, 2)
print(x.tolist())
try:
    module.run(x, 3)
except lab.KernelError as error:
    print(str(error).splitlines()[-1].strip())
from llmspeed_lab.exercises.catalogue import exercise_for
exercise = exercise_for("gemm/coalesced")
assert "your_kernel.cu:8" in exercise.grade(exercise.solution.replace("if (i < n)", "")).message
'''


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="a Mac needs no imitation")
def test_builds_serve_a_later_process_and_errors_have_lines(hasty_compiler, tmp_path):
    start = f"""#!{sys.executable}
import os, re, shutil, sys
from subprocess import run
REAL, ADDR2LINE = {str(hasty_compiler)!r}, {shutil.which("addr2line")!r}
arguments = sys.argv[1:]
"""
    for name, program in {"c++": COMPILER, "dsymutil": DSYMUTIL, "atos": ATOS}.items():
        write(tmp_path / "bin" / name, start + program)
    write(tmp_path / "bin" / "addr2line", "#!/bin/sh\nexit 1\n")
    settings = {
        "PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "CXX": tmp_path / "bin" / "c++",
        # From such a path, the attempts are made elsewhere, and the first process loads them there.
        "LLMSPEED_LAB_CACHE": tmp_path / "a reader's cache",
    }
    for _ in range(2):
        printed = output_of(fork_python(READER, **settings))
        assert printed == "[7, 7]\nyour_kernel.cu:3: x[threadIdx.x] = 7;"
