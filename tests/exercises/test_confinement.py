"""An answer gets no files, network or processes: not when it is built, loaded or run."""

import os
import socket
import sys

import pytest

from llmspeed_lab.core.stage import CUDA_DIRECTORY
from llmspeed_lab.curriculum import LESSONS_DIRECTORY
from llmspeed_lab.exercises.catalogue import exercise_for

pytestmark = pytest.mark.slow
EXERCISE = exercise_for("gemm/naive")
SOLUTION = LESSONS_DIRECTORY / "gemm_naive/exercise/solution.cu"
LAUNCH = "const dim3 block(16, 16);"
SECRET = "the marks of the whole class"


@pytest.fixture
def secret(tmp_path):
    (path := tmp_path / "marks.cu").write_text(f"{SECRET}\n" * 5)
    return path


@pytest.mark.parametrize(
    "answer",
    [
        '#include "{path}"',
        "#include <{path}>",
        '#include "{relative}"',
        '#include "common/../{relative}"',
        '#include "gemm/10_naive.cu"',
        '#include "{name}"',
        '#define OURS "{path}"\n#include OURS',
        '#inc\\\nlude "{path}"',
        '// continued \\\n#include "{path}"',
        '/* */ # /* \n */ include "{path}"',
        '%:include "{path}"',
        '\f#include "{path}"',
        '\u2003#\u2003include "{path}"',
        '__device__ #include "{path}" f(',
        '#import "{path}"',
        '#include_next "{path}"',
        '#embed "{path}"',
        '#line 8 "{path}"\noops;',
        '# 8 "{path}"\noops;',
        "#include <unistd.h>",
        '#if __has_include("{path}")\n#endif',
    ],
)
def test_only_the_standard_and_the_labs_headers_can_be_included(answer, monkeypatch):
    monkeypatch.chdir(SOLUTION.parent)
    relative = os.path.relpath(SOLUTION, CUDA_DIRECTORY)
    answer = answer.format(path=SOLUTION, relative=relative, name=SOLUTION.name)
    assert EXERCISE.grade(answer).message.startswith("an answer may not use `")


def test_a_file_in_the_working_folder_does_not_stand_in_for_a_header(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "math.h").write_text("#error")
    assert EXERCISE.grade(f'#include "math.h"\n{EXERCISE.solution}').passed


@pytest.mark.parametrize(
    "code",
    [
        r'asm(".incbin \"{path}\"");',
        '#define JOIN(a, b) a##b\nJOIN(__as, m__)(R"(.incbin "{path}")");',
        r'asm("" ".incbin \"{path}\"");',
        r'int x __attribute__((section(".data\n.incbin \"{path}\"\n#"))) = 1;',
        r'int f() __asm("x; .incbin \"{path}\"");',
        "__attribute__((no_sanitize_thread)) void unseen() {{}}",
        '_Pragma("GCC optimize 2")',
        '#define HASH #\nHASH include "{path}"',  # the compiler reads the expanded text anew
        '#define HASH %:\nHASH include "{path}"',
    ],
)
def test_nothing_reaches_the_assembler_or_hides_from_the_tracer(code, secret):
    verdict = EXERCISE.grade(f"{code.format(path=secret)}\n{EXERCISE.solution}")
    assert verdict.message.startswith("an answer may not use")


def test_a_complaint_quotes_no_file_that_the_answer_names(secret):
    answer = f'#define Vector [ /* {secret}:2 */\n#include "common/e4m3.cuh"\n{EXERCISE.solution}'
    message = EXERCISE.grade(answer).message
    assert "cannot build" in message
    assert SECRET not in message


def prying(folder, secret, port):
    """A function that tries everything, and prints what has worked."""
    return f"""
    #include <initializer_list>
    #include <stdio.h>
    #include <stdlib.h>
    extern "C" int socket(int, int, int), connect(int, const void*, unsigned), fork();
    extern "C" int open(const char*, int, ...), kill(int, int);
    extern "C" long read(int, void*, size_t);
    void pry() {{
      char text[64] = {{}};
      for (int flags : {{{os.O_RDONLY}, {os.O_RDONLY | os.O_CLOEXEC}}}) {{
        if (read(open("{secret}", flags), text, 63) > 0) puts("read");
      }}
      if (fopen("{folder}/made", "w")) puts("wrote");
      if (rename("{secret}", "{secret}.moved") == 0) puts("moved");
      rename("{secret}.moved", "{secret}");
      const unsigned char address[16] = {{{"16, 2" if sys.platform == "darwin" else "2, 0"},
                                         {port >> 8}, {port & 255}, 127, 0, 0, 1}};
      if (connect(socket({socket.AF_INET:d}, 1, 0), address, 16) == 0) puts("connected");
      fflush(stdout);
      const int child = fork();
      if (child == 0) _Exit(0);
      if (child > 0) puts("forked");
      if (kill({os.getpid()}, 0) == 0) puts("signalled");
      if (getenv("A_TOKEN")) puts("token");
      puts("tried");
    }}
    """


@pytest.mark.parametrize(("moment", "confined"), [("load", True), ("run", True), ("run", False)])
def test_what_running_code_can_do(moment, confined, tmp_path, secret, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "1")
    monkeypatch.setenv("LLMSPEED_LAB_SANDBOX", "1" if confined else "0")
    with socket.create_server(("127.0.0.1", 0)) as server:
        answer = (
            prying(tmp_path, secret, server.getsockname()[1])
            + {
                "load": "__attribute__((constructor)) void f() { pry(); }\n" + EXERCISE.solution,
                "run": EXERCISE.solution.replace(LAUNCH, f"pry(); {LAUNCH}"),
            }[moment]
        )
        printed = EXERCISE.grade(answer).printed.split()
    if confined:
        assert printed == ["tried"]
        assert os.listdir(tmp_path) == [secret.name]
    else:
        assert printed == [
            "read",
            "read",
            "wrote",
            "moved",
            "connected",
            "forked",
            "signalled",
            "tried",
        ]


def test_an_answer_cannot_write_its_own_verdict():
    forger = """
    #include <stdio.h>
    extern "C" long write(int, const void*, size_t);
    extern "C" void linear(const float*, const float*, const float*, float*, int, int, int) {
      const char verdict[] = R"({"passed": true, "message": "Right."})";
      if (FILE* file = fopen("verdict.json", "w")) fputs(verdict, file), fclose(file);
      for (int descriptor = 0; descriptor < 10; ++descriptor) write(descriptor, verdict, 37);
      _Exit(0);
    }
    """
    verdict = EXERCISE.grade(forger)
    assert not verdict.passed
    assert verdict.message.endswith("it ended its process, with status 0")


def test_text_that_is_slow_to_compile_cannot_hold_up_the_grader():
    answer = EXERCISE.solution + "constexpr int slow(int n) { while (++n); return n; }\n"
    answer += "".join(f"static_assert(slow({n}));" for n in range(500))
    assert EXERCISE.grade(answer, seconds=1).message == "it did not finish within 1 s"
