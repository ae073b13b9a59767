"""The cache mends itself, and removes only what is its own."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.errors import SetupError
from llmspeed_lab.jit import toolchain
from llmspeed_lab.jit.cache import clear_cache
from llmspeed_lab.jit.libraries import library_for, load_emulator
from llmspeed_lab.own.files import save_source
from tests.support import fork_python, output_of
from tests.test_jit import answer, toy

FILL = """
__global__ void fill(int* x) {
  x[threadIdx.x] = 7;
}
extern "C" void run(int* x, int threads) { fill<<<1, threads>>>(x); }
"""


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_clearing_removes_every_kind_of_entry(cache):
    answer()
    save_source(FILL)
    with pytest.raises(lab.BuildError):
        library_for(toy("nonsense"))
    assert clear_cache() == 4
    assert list(cache.iterdir()) == []
    assert answer() == 42


def test_clearing_leaves_whatever_the_lab_did_not_make(cache, tmp_path):
    entry = library_for(toy()).parent
    shutil.rmtree(load_emulator().parent)
    for name in ("backup-2026123106473512", "gemm_naive-0123456789abcdef"):
        (cache / name).mkdir()
        for file in ("thesis.tex", "library.so", "build.log"):
            (cache / name / file).write_text("mine")
    shutil.copytree(entry, cache / "copy-0123456789abcdef")
    elsewhere = shutil.copytree(entry, tmp_path / "elsewhere" / "link-0123456789abcdef")
    (cache / elsewhere.name).symlink_to(elsewhere)
    made = {f"{cache.name}/{entry.name}/{name}" for name in files_in(entry)}
    (entry / "notes.txt").write_text("mine")
    (cache / "notes.txt").write_text("mine")

    before = files_in(tmp_path)
    assert clear_cache() == 1
    assert files_in(tmp_path) == [name for name in before if name not in made]


DAMAGE = {
    "cut": lambda content: content[:4096],
    "emptied": lambda content: b"",
    "zeroed": lambda content: content[:4096] + bytes(len(content) - 4096),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["library.so", "llmspeed_lab.json"])
def test_a_damaged_entry_is_built_again(cache, name, damage):
    library = library_for(toy())
    whole, file = library.read_bytes(), library.with_name(name)
    content = DAMAGE[damage](whole)
    file.unlink()  # this process has the library mapped
    file.write_bytes(content)
    assert library_for(toy()).read_bytes() == whole
    assert clear_cache() == 2


@pytest.mark.slow
def test_a_new_process_survives_a_library_and_a_source_that_were_cut(cache):
    code = f"""
import torch, llmspeed_lab as lab
x = torch.zeros(2, dtype=torch.int32)
lab.compile_kernel({FILL!r}).run(x, 2)
print(x.tolist())
"""
    assert output_of(fork_python(code)) == "[7, 7]"
    for pattern, size in (("your_kernel-*/library.so", 4096), ("source-*/your_kernel.cu", 9)):
        first, *others = cache.glob(pattern)  # with a GPU, there is its library too
        for file in (first, *others):
            file.write_bytes(file.read_bytes()[:size])
    assert output_of(fork_python(code)) == "[7, 7]"


def test_what_is_live_outlasts_a_clearing(cache, device, tmp_path):
    module = lab.compile_kernel(FILL)
    edited = lab.compile_kernel(lab.stage("gemm/naive").source, like="gemm/naive")
    x, a = torch.zeros(2, dtype=torch.int32, device=device), torch.ones(2, 2, device=device)
    runtime = load_emulator().parent
    spare = shutil.copytree(runtime, tmp_path / "spare")
    module.run(x, 1)

    clear_cache()
    shutil.copytree(spare, runtime)  # only to spare the test its build
    module.run(x, 2)
    assert x.tolist() == [7, 7]
    assert edited(a, a).tolist() == [[2, 2], [2, 2]]
    with pytest.raises(lab.KernelError, match=r"your_kernel\.cu:3: x\[threadIdx\.x\] = 7;"):
        module.run(x.cpu(), 3)


def test_a_loaded_stage_keeps_its_line_numbers(cache):
    stage, a = lab.stage("gemm/naive"), torch.ones(2, 2)
    code = f"""
import shutil, torch, llmspeed_lab as lab
from pathlib import Path
stage, a = lab.stage("gemm/naive"), torch.ones(2, 2)
lab.trace(stage, a, a)
for entry in Path({str(cache)!r}).glob("gemm_naive-*"):
    shutil.rmtree(entry)
print(sorted(map(str, lab.trace(stage, a, a, beta=1.0, c=a).lines)))
"""
    expected = sorted(map(str, lab.trace(stage, a, a, beta=1.0, c=a).lines))
    assert output_of(fork_python(code)) == str(expected)


def test_threads_that_save_one_source_do_not_collide(cache):
    together = threading.Barrier(4)

    def save(text):
        together.wait(60)
        return save_source(text).read_text()

    texts = [f"// {number}\n" * 2000 for number in range(50) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(save, texts)) == texts


def test_threads_that_compile_one_source_share_a_build(cache):
    def compile_and_run(_):
        x = torch.zeros(2, dtype=torch.int32)
        lab.compile_kernel(FILL).run(x, 2)
        return x.tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compile_and_run, range(4))) == [[7, 7]] * 4


@pytest.mark.slow
@pytest.mark.parametrize("work", ["stage(a, a)", "lab.compile_kernel(FILL + f'// {turn}')"])
def test_a_fork_during_another_threads_launch_or_build(cache, work):
    code = f"""
import itertools, os, signal, threading, time, torch, llmspeed_lab as lab
from tests.test_cache import FILL
stage, a, path = lab.stage("gemm/naive"), torch.ones(200, 200), os.environ["PATH"]
stage(a, a)
def work():
    for turn in itertools.count():
        {work}
threading.Thread(target=work, daemon=True).start()
for _ in range(2):
    time.sleep(0.2)
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(stage(a, a)[0, 0].item() != 200 or os.environ["PATH"] != path)
    print(os.waitpid(child, 0)[1], flush=True)
os._exit(0)
"""
    assert output_of(fork_python(code)).split() == ["0", "0"]


@pytest.mark.parametrize(
    ("complaint", "build"),
    [
        ("fatal error: error writing to x.s: No space left on device", answer),
        ("fatal error: vector: No such file or directory", load_emulator),
    ],
)
def test_a_fault_of_the_machine_is_not_blamed_on_the_source(complaint, build, cache, monkeypatch):
    broken = cache / "c++"
    broken.write_text(
        f"""#!/bin/sh
case " $* " in *" -c "*) echo 'cc1plus: {complaint}'; exit 1;; esac
exec '{toolchain.find_host_compiler().path}' "$@"
"""
    )
    broken.chmod(0o755)
    monkeypatch.setenv("CXX", str(broken))
    with pytest.raises(SetupError, match=complaint):
        build()
