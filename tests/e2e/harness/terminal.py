"""A user's terminal: a shell in a real tmux, on a socket of the test's own."""

import shutil
from itertools import count

from harness.support import ROOT, require, wait_until

PYTHON = "/usr/bin/python3"


def provide_cuda_by_hand(cluster):
    """Puts jobs/cuda_by_hand.py where a Python that is started in the cluster's directory finds it."""
    shutil.copy(ROOT / "tests/e2e/jobs/cuda_by_hand.py", cluster.work)


class Terminal:
    """Its server is a child of the workspace, and ends with it."""

    _numbers = count(1000)

    def __init__(self, workspace, user=None, columns=150, rows=40):
        require(shutil.which("tmux"), "tmux is not installed")
        self._workspace = workspace
        self._user = user
        socket = workspace.root / f"tmux-{next(self._numbers)}"
        self._tmux = ["tmux", "-S", socket, "-f", "/dev/null"]
        # A sanitised command that exits as its terminal hangs up can stay in the search for leaks for ever.
        environment = {"SHELL": "/bin/bash", "HISTFILE": "/dev/null", "LSAN_OPTIONS": "detect_leaks=0"}
        workspace.spawn(*self._tmux, "-D", user=user, env=environment, stdout=None, stderr=None)
        wait_until(socket.exists, "tmux")
        self.tmux("new-session", "-d", "-x", columns, "-y", rows, "bash", "--norc")

    def tmux(self, *arguments):
        return self._workspace.execute(*self._tmux, *arguments, user=self._user).stdout

    def text(self):
        """All that is on it, and what has scrolled off."""
        return self.tmux("capture-pane", "-p", "-J", "-S", "-")

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def enter(self, line):
        self.tmux("send-keys", "-l", "--", line, ";", "send-keys", "Enter")

    def expect(self, text, times=1):
        wait_until(lambda: self.text().count(text) >= times, lambda: f"{text!r} in:\n{self.text()}")

    def _answer(self, mark):
        self.expect(f"<{mark}.")
        return self.text().rpartition(f"<{mark}:")[2].partition(f"<{mark}.")[0].strip()

    def begin(self, expression):
        """Types an expression at a Python prompt. Returns a function that waits for its value."""
        mark = next(self._numbers)
        self.enter(f"print('<' '{mark}:', {expression}, '<' '{mark}.')")
        return lambda: self._answer(mark)

    def python(self, expression):
        return self.begin(expression)()

    def shell(self, words):
        """What `echo` makes of the words at a shell's prompt."""
        mark = next(self._numbers)
        self.enter(f"echo '<''{mark}:' {words} '<''{mark}.'")
        return self._answer(mark)

    def open_job(self, command):
        """Types a command that submits a job with a terminal, and returns the job's id once it runs."""
        greeting = "this is job "
        before = self.text().count(greeting)
        self.enter(command)
        self.expect(greeting, before + 1)
        job = self.text().rpartition(greeting)[2].partition(";")[0]
        self._workspace.wait_for(job, lambda view: view["stints"])
        return job

    def start_python(self):
        """At a shell's prompt. `t` is then a tensor on the GPU."""
        before = self.text().count(">>>")
        self.enter(f"{PYTHON} -q")
        self.expect(">>>", before + 1)
        self.enter("from cuda_by_hand import *; t = Tensor(); x = 41")
        assert self.python("t.check()") == "intact"

    def detach(self):
        before = self.text().count("detached from job")
        self.press("C-]", "d")
        self.expect("detached from job", before + 1)
