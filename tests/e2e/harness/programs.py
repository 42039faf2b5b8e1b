"""The built programs, and a place to run them from."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from functools import cache

from harness.support import BUILD, PATIENCE, processes_under, public_directory, require_root, wait_until


class Programs:
    """A copy of the build's bin/ and lib/ that every user can run, even if the checkout is private."""

    def __init__(self):
        assert (BUILD / "bin/gpurota").exists(), f"{BUILD} has no programs: run scripts/build"
        self.prefix = public_directory("gpurota-programs-")
        for part in ("bin", "lib"):
            shutil.copytree(BUILD / part, self.prefix / part, symlinks=True)
        subprocess.run(["chmod", "-R", "a+rX", self.prefix], check=True)
        self.gpurota = self.prefix / "bin/gpurota"
        self.burn = self.prefix / "bin/gpurota-burn"
        self.simgpu = self.prefix / "bin/gpurota-simgpu"
        self.reference_digest = cache(self._reference_digest)

    def remove(self):
        shutil.rmtree(self.prefix)

    def burn_command(self, *more, steps, step_ms=10, memory="16M", seed=1):
        return [self.burn, "--steps", steps, "--step-ms", step_ms, "--memory", memory, "--seed", seed, *more]

    def _reference_digest(self, *more, steps, memory="16M", seed=1):
        """What gpurota-burn prints when it runs alone, with no gpurota."""
        with Workspace(self) as alone:
            alone.use_simulated_driver(gpus=1, gpu_memory="16G")
            command = self.burn_command(*more, steps=steps, step_ms=0, memory=memory, seed=seed)
            return digest_in(alone.execute(*command).stdout)


def digest_in(output):
    digests = re.findall(r"^digest (\w+)$", output, re.MULTILINE)
    assert len(digests) == 1, f"expected one digest in: {output[-2000:]}"
    return digests[0]


def steps_in(output):
    return [int(number) for number in re.findall(r"^step (\d+)$", output, re.MULTILINE)]


class Workspace:
    """A private directory to run commands in, as `user` if one is given.

    Whatever they start inherits the directory's name in its environment, and so can be found at the end.
    GPUROTA_SOCKET always points inside it, so that no test can reach an agent of this machine's own.
    """

    def __init__(self, programs, user=None):
        if user is not None:
            require_root()
        self.programs = programs
        self.user = user
        self.root = public_directory("gpurota-test-", 0o777)
        self.work = self.root / "work"
        self.work.mkdir()
        self.work.chmod(0o777)
        self.environment = {
            "PATH": f"{programs.prefix}/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            "HOME": str(self.work),
            "LANG": "C.UTF-8",
            "GPUROTA_SOCKET": str(self.root / "agent.sock"),
            "GPUROTA_TEST_ROOT": str(self.root),
            **{
                name: value
                for name, value in os.environ.items()
                if re.match(r"\w+SAN_OPTIONS|GPUROTA_LOG", name)
            },
        }
        self._children = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def spawn(self, *argv, user=None, env=None, **options):
        """Starts a program, with its output in pipes. It is ended with the workspace."""
        user = self.user if user is None else user
        if user is not None:
            require_root()
            options = {"user": user, "group": user, "extra_groups": [], **options}
        defaults = {"cwd": self.work, "stdin": subprocess.DEVNULL, "text": True, "errors": "surrogateescape"}
        child = subprocess.Popen(
            [word if isinstance(word, bytes) else str(word) for word in argv],
            env={name: str(value) for name, value in {**self.environment, **(env or {})}.items()},
            **{**defaults, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
        )
        self._children.append(child)
        return child

    def finish(self, child, expect=0, timeout=PATIENCE):
        """Waits for a program from `spawn`. Its exit code must be `expect`, unless that is None."""
        out, err = child.communicate(timeout=timeout)
        self._children.remove(child)
        assert expect in (None, child.returncode), f"{child.args} exited {child.returncode}:\n{out}{err}"
        return subprocess.CompletedProcess(child.args, child.returncode, out, err)

    def execute(self, *argv, expect=0, timeout=PATIENCE, **options):
        return self.finish(self.spawn(*argv, **options), expect, timeout)

    def gpurota(self, *arguments, **options):
        return self.execute(self.programs.gpurota, *arguments, **options)

    def start_gpurota(self, *arguments, **options):
        return self.spawn(self.programs.gpurota, *arguments, **options)

    def json(self, *arguments, **options):
        return json.loads(self.gpurota(*arguments, "--json", **options).stdout)

    def use_simulated_driver(self, *more, gpus=1, gpu_memory="256M"):
        """From now on, programs find simulated GPUs as they would find real ones."""
        devices = self.root / "dev"
        serve = ["serve", "--devices", devices, "--gpus", gpus, "--gpu-memory", gpu_memory, *more]
        server = self.spawn(self.programs.simgpu, *serve, stdout=None, stderr=None)
        wait_until(lambda: (devices / "pid").exists() or server.poll() is not None, "the simulated driver")
        assert server.poll() is None, "the simulated driver did not start"
        self.environment["LD_LIBRARY_PATH"] = str(self.programs.prefix / "lib/simgpu")
        self.environment["GPUROTA_SIMGPU_DIR"] = str(devices)
        return devices

    def processes(self):
        """{pid: command line} of all that was started from here, however indirectly, and still lives."""
        return processes_under(self.root)

    def wait_until_deserted(self):
        """A daemon's helpers end by themselves, a moment after it."""
        wait_until(lambda: not self.processes(), lambda: f"the end of {self.processes()}", timeout=30)

    def end_children(self):
        while self._children:
            with self._children.pop() as child:
                child.terminate()
                with suppress(subprocess.TimeoutExpired):
                    child.wait(30)
                child.kill()

    def close(self):
        """Fails if a process was left behind, after ending it."""
        self.end_children()
        try:
            self.wait_until_deserted()
        finally:
            for pid in self.processes():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            shutil.rmtree(self.root, ignore_errors=True)
