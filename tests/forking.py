"""Child Pythons that start at once: forks of a server that has imported what preloaded.py names."""

import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

# On a Mac, the system's libraries do not survive a fork.
CAN_FORK = sys.platform == "linux"
_KERNEL = """
import sys
sys.modules["debugpy"] = None  # slow to import, and no test sets a breakpoint
from ipykernel.kernelapp import launch_new_instance
launch_new_instance()
"""
# nbval looks at no picture. Each is still laid out, and each of its artists drawn.
_WITHOUT_PIXELS = """
from matplotlib.figure import Figure
Figure.savefig = lambda figure, *_, **__: figure.draw_without_rendering()
"""


class ForkedPython:
    """Runs `code` in a session of its own, and can be handled like a `subprocess.Popen`."""

    stdin = stdout = stderr = None

    def __init__(self, code, environment, *, argv=("-c",), cwd=None, piped=True):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["tests.preloaded"])
        started, has_started = context.Pipe(duplex=False)
        pipes = [context.Pipe(duplex=False) for _ in range(2 * piped)]
        outputs = [writer for _, writer in pipes]
        arguments = (code, dict(environment), list(argv), cwd, outputs, has_started)
        self._process = context.Process(target=_run, args=arguments, daemon=True)
        self._process.start()
        for writer in (*outputs, has_started):
            writer.close()
        started.recv()  # until then, a signal to its group would reach pytest
        self.pid = self._process.pid
        if piped:
            self.stdout, self.stderr = (os.fdopen(os.dup(reader.fileno())) for reader, _ in pipes)

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self.returncode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def kill(self):
        self._process.kill()

    def communicate(self, timeout=None):
        with self.stdout, self.stderr, ThreadPoolExecutor(2) as pool:
            out, errors = pool.submit(self.stdout.read), pool.submit(self.stderr.read)
            if self.wait(timeout) is None:
                os.killpg(self.pid, signal.SIGKILL)
                raise TimeoutError(errors.result())
            return out.result(), errors.result()


def fork_kernel(command, env, cwd, *, with_pixels, **_):
    """Stands in for jupyter_client's `launch_kernel`."""
    code = _KERNEL if with_pixels else _WITHOUT_PIXELS + _KERNEL
    argv = command[command.index("ipykernel_launcher") :]
    return ForkedPython(code, env, argv=argv, cwd=cwd, piped=False)


def _run(code, environment, argv, cwd, outputs, has_started):
    os.setsid()
    has_started.send(None)
    threading.Thread(target=_end_with_pytest, daemon=True).start()
    files = [each.fileno() for each in outputs] or [os.open(os.devnull, os.O_WRONLY)] * 2
    for standard, file in enumerate(files, start=1):
        os.dup2(file, standard)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd or os.curdir)
    sys.argv = argv
    exec(code, {"__name__": "__main__"})


def _end_with_pytest():
    multiprocessing.parent_process().join()
    os.killpg(0, signal.SIGKILL)
