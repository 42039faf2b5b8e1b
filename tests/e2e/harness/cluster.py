"""A cluster on simulated GPUs, driven through the command line."""

import os
import signal
from pathlib import Path

from harness.programs import Workspace, digest_in, steps_in
from harness.record import Record
from harness.support import PATIENCE, is_alive, read_proc, require, wait_until

ENDED = ("completed", "failed", "cancelled", "timeout")


def has_started(view):
    """A job can print before its agent has recorded the start, and a kill just then makes it start afresh."""
    return view["stints"] or view["state"] != "pending"


def output_of(view):
    path = Path(view["output"])
    return path.read_text(errors="replace") if path.exists() else ""


class Cluster(Workspace):
    """Commands run in `work`, against host0's agent. Each takes the options of `Workspace.execute`."""

    def __init__(self, programs, user=None):
        super().__init__(programs, user)
        self.dir = self.root / "cluster"
        self.environment["GPUROTA_SOCKET"] = str(self.socket())
        self._cgroups = set()

    def socket(self, host="host0"):
        return self.dir / host / "agent.sock"

    def web_url(self, daemon="leader"):
        """`http://127.0.0.1:PORT/`"""
        return (self.dir / daemon / "web").read_text().strip()

    # The daemons. Each is named by its directory: "leader", "host0", or "host0/dev" for simgpu.

    def start(self, *more, hosts=1, gpus=1, gpu_memory="256M", budgets=None, agent=(), simgpu=()):
        """`budgets` is the text of a budgets file; `agent` and `simgpu` are words for those programs."""
        options = ["--simulated", "--hosts", hosts, "--gpus", gpus, "--gpu-memory", gpu_memory, *more]
        options += [f"--agent-option={word}" for word in agent]
        options += [f"--simgpu-option={word}" for word in simgpu]
        if budgets is not None:
            (self.root / "budgets.toml").write_text(budgets)
            options += ["--budgets", self.root / "budgets.toml"]
        return self.up(*options)

    def up(self, *arguments, **options):
        """With no arguments, starts again whichever daemons are not running."""
        result = self.gpurota("up", "--dir", self.dir, "--detach", *arguments, **options)
        self._note_cgroups()
        return result

    def start_with_own_mounts(self, *arguments, script=":"):
        """Runs `script` and starts in a mount namespace, so that no other test's job copies its mounts."""
        up = [self.programs.gpurota, "up", "--dir", self.dir, "--simulated", "--detach", *arguments]
        self.execute("unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh", *up)

    def in_own_mounts(self, *argv, **options):
        """Runs a command in host0's mount namespace."""
        return self.execute("nsenter", "--mount", "--target", self.pid("host0"), *argv, **options)

    def down(self, **options):
        self._note_cgroups()
        return self.gpurota("down", "--dir", self.dir, **options)

    def pid(self, daemon):
        return int((self.dir / daemon / "pid").read_text())

    def kill(self, daemon, number=signal.SIGKILL):
        """Returns once the daemon has gone, unless the signal only stops or continues it."""
        pid = self.pid(daemon)
        assert str(self.dir / daemon) in read_proc(pid, "cmdline"), f"{daemon} is not running"
        os.kill(pid, number)
        if number not in (signal.SIGSTOP, signal.SIGCONT):
            wait_until(lambda: not is_alive(pid), f"the end of {daemon}")

    def restart(self, *daemons):
        for daemon in daemons:
            self.kill(daemon)
        self.up()

    def daemon_log(self, daemon):
        return (self.dir / daemon / "log").read_text(errors="replace")

    def wait_for_line(self, daemon, text, after=0):
        """`after` is how many characters of the log to pass over."""
        wait_until(lambda: text in self.daemon_log(daemon)[after:], f"{daemon} to log '{text}'")

    # Hosts and their GPUs.

    def hosts(self):
        return self.json("hosts")["items"]

    def host(self, name="host0"):
        return next(host for host in self.hosts() if host["name"] == name)

    def gpus(self, host="host0"):
        """The UUIDs, by index."""
        return [gpu["uuid"] for gpu in self.host(host)["gpus"]]

    def require(self, *abilities):
        """Each of "cgroups", "namespaces", "device_filter", "park", "store" and "move" that is named."""
        host = self.host()
        found = "; ".join(
            f"{check['name']}: {check['detail']}" for check in host["checks"] if not check["ok"]
        )
        for ability in abilities:
            require(host["abilities"][ability], f"this host has no {ability} ({found})")

    def inject(self, *fault, host="host0", gpu=0):
        self.execute(self.programs.simgpu, "inject", "--dir", self.dir, host, gpu, *fault)

    def record(self, host="host0"):
        """What the simulated driver has seen so far."""
        return Record(self.dir / host / "dev/record.jsonl")

    # Jobs, each named by its id.

    def submit(self, *arguments, **options):
        """`submit("--min-runtime", "2s", "--", "sleep", 600)`"""
        return self.gpurota("submit", "--parsable", *arguments, **options).stdout.strip()

    def burn(self, *submit_options, more=(), user=None, **burn):
        """`burn("-G", 1, steps=100, step_ms=10, memory="16M", seed=1, more=["--threads", 4])`"""
        return self.submit(*submit_options, "--", *self.programs.burn_command(*more, **burn), user=user)

    def show(self, job):
        return self.json("show", job)

    def state(self, job):
        return self.show(job)["state"]

    def queue(self):
        return self.json("queue")["items"]

    def suspend(self, job, to="parked", **options):
        return self.gpurota("suspend", job, "--to", to, **options)

    def resume(self, job, **options):
        return self.gpurota("resume", job, **options)

    def cancel(self, job, **options):
        return self.gpurota("cancel", job, **options)

    def wait(self, job, expect=0, **options):
        """Returns the ended job, for which `gpurota wait` must exit with `expect`."""
        code = self.gpurota("wait", job, expect=None, **options).returncode
        assert expect in (None, code), f"wait exited {code} for {self._describe(job)}"
        return self.show(job)

    def wait_for(self, job, *goals, timeout=PATIENCE):
        """Returns the job once it meets a goal: a state, or a function of the job. Fails if it ends first."""

        def reached():
            view = self.show(job)
            if any(goal(view) if callable(goal) else view["state"] == goal for goal in goals):
                return view
            assert view["state"] not in ENDED, f"too late for {goals}: {self._describe(job)}"
            return None

        return wait_until(reached, lambda: f"{goals}: {self._describe(job)}", timeout)

    def log(self, job):
        return output_of(self.show(job))

    def wait_for_log(self, job, text):
        self.wait_for(job, lambda view: has_started(view) and text in output_of(view))

    def steps(self, job):
        return steps_in(self.log(job))

    def wait_for_progress(self, job, steps=1):
        """Until the job has printed that many steps more than it has now."""
        goal = len(self.steps(job)) + steps
        self.wait_for(job, lambda view: has_started(view) and len(steps_in(output_of(view))) >= goal)

    def digest(self, job):
        """Waits for the job to complete."""
        return digest_in(output_of(self.wait(job)))

    def job_processes(self, job):
        """{pid: command line} of the job's command and its descendants, by their pids on the host."""
        mark = f"GPUROTA_JOB_ID={job}"
        return {pid: line for pid, line in self.processes().items() if mark in read_proc(pid, "environ")}

    def _describe(self, job):
        return f"{self.gpurota('show', job).stdout}the end of its log:\n{self.log(job)[-1000:]}"

    # The end.

    def _note_cgroups(self):
        paths = (file.read_text().strip() for file in self.dir.glob("host*/cgroup"))
        self._cgroups.update(Path(path) for path in paths if path)

    def cgroups(self):
        """Those of the agents' cgroups that exist."""
        self._note_cgroups()
        return [path for path in self._cgroups if path.exists()]

    def logs(self):
        """(title, last lines) of each daemon's log."""
        for path in sorted([*self.dir.glob("*/log"), *self.dir.glob("*/dev/log")]):
            lines = path.read_text(errors="replace").splitlines()
            yield str(path.relative_to(self.dir)), "\n".join(lines[-60:])

    def close(self):
        """Runs `down`, and fails if a process or a cgroup outlives it."""
        try:
            if (self.dir / "settings").exists():
                self.down()
            assert not self.cgroups()
        except BaseException:
            for title, text in self.logs():
                print(f"--- {title}\n{text}")
            raise
        finally:
            super().close()
