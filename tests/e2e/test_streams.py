"""Logs reach a client that is on another host, and shares no file system with the job."""

import os
import pty
import re
import select
import signal
from contextlib import suppress
from pathlib import Path

import pytest
from harness.judge import PROTECTED
from harness.programs import steps_in
from harness.support import OTHER_USER, USER, is_alive, read_proc, require_root, wait_until

GATED = "echo started $GPUROTA_RESTART_COUNT; until [ -e go ]; do sleep 0.02; done; echo released; exit 3"
# Runs a command with an empty directory of its own in place of $0.
APART = ["unshare", "--mount", "sh", "-c", 'mount -t ramfs -o mode=777 none "$0" && exec "$@"']


class Apart:
    """Two hosts, and clients on host1 that cannot see the directory `logs`."""

    def __init__(self, cluster, shared):
        require_root()
        self.cluster = cluster
        self.logs = cluster.root / "logs"
        self.logs.mkdir()
        self.logs.chmod(0o777)
        self.log = self.logs / "out"
        cluster.start(hosts=2)
        if not shared:
            cluster.kill("host1")
            up = [cluster.programs.gpurota, "up", "--dir", cluster.dir, "--detach"]
            cluster.execute(*APART, self.logs, *up)

    def start(self, *arguments, user=0):
        ids = ["setpriv", "--reuid", user, "--regid", user, "--clear-groups"]
        command = [*APART, self.logs, *ids, self.cluster.programs.gpurota, *arguments]
        return self.cluster.spawn(*command, env={"GPUROTA_SOCKET": self.cluster.socket("host1")})

    def gpurota(self, *arguments, expect=0, **options):
        return self.cluster.finish(self.start(*arguments, **options), expect)

    def log_servers(self):
        return [pid for pid, line in self.cluster.processes().items() if "gpurota-log-server" in line]


def next_line(client):
    line = client.stdout.readline()
    assert line, f"its output ended too soon: {client.stderr.read()}"
    return line


def holds_ended_process(fdinfo):
    with suppress(OSError):
        found = re.search(r"^Pid:\s+(-?\d+)", fdinfo.read_text(), re.MULTILINE)
        return found and not is_alive(found[1])
    return False


@pytest.fixture
def apart(make_cluster):
    return Apart(make_cluster(start=False), shared=True)


def test_run_shows_only_its_own_output_and_logs_all_of_it_after_the_end(apart):
    apart.log.write_text("earlier\n")
    run = apart.gpurota("run", "-w", "host0", "-o", apart.log, "sh", "-c", "seq 300000; exit 7", expect=7)
    assert run.stdout.split() == [str(number) for number in range(1, 300001)]
    assert apart.gpurota("logs", 1).stdout == "earlier\n" + run.stdout
    apart.log.unlink()
    assert "was removed from host0" in apart.gpurota("logs", 1, expect=2).stderr
    wait_until(lambda: not apart.log_servers(), "the end of the logs' servers")
    agent = apart.cluster.pid("host0")
    wait_until(lambda: not any(map(holds_ended_process, Path(f"/proc/{agent}/fdinfo").iterdir())), "no pidfd")


def test_a_log_is_for_its_owner_and_operators_and_is_read_with_its_owners_rights(apart):
    assert apart.gpurota("run", "-w", "host0", "-o", apart.log, "echo", "mine", user=USER).stdout == "mine\n"
    assert apart.gpurota("logs", 1, user=USER).stdout == apart.gpurota("logs", 1).stdout == "mine\n"
    for options in [], ["-f"]:
        refused = apart.gpurota("logs", *options, 1, user=OTHER_USER, expect=2)
        assert "only its owner or an operator" in refused.stderr and not refused.stdout
    os.chown(apart.log, 0, 0)
    apart.log.chmod(0o600)
    assert "Permission denied" in apart.gpurota("logs", 1, expect=2).stderr


def test_a_follower_rides_through_a_restart_of_each_daemon(apart):
    cluster = apart.cluster
    count = "i=0; until [ -e go ]; do i=$((i+1)); echo step $i; sleep 0.01; done; exit 3"
    run = apart.start("run", "-w", "host0", "-o", apart.log, "sh", "-c", count)
    seen = run.stdout.readline()
    for daemon in ("leader", "host0", "host1"):
        cluster.restart(daemon)
        written = len(apart.log.read_text())
        while len(seen) <= written:
            seen += next_line(run)
    (cluster.work / "go").touch()
    assert seen + run.stdout.read() == apart.log.read_text()
    cluster.finish(run, expect=3)


@pytest.mark.parametrize("shared", [True, False], ids=["shared", "not shared"])
def test_a_follower_goes_with_a_job_that_is_requeued_on_another_host(make_cluster, shared):
    apart = Apart(make_cluster(start=False), shared)
    cluster = apart.cluster
    holder = cluster.submit("-w", "host1", *PROTECTED, "sleep", 600)
    cluster.wait_for(holder, "running")
    run = apart.start("run", "--on-preempt", "requeue", "-o", apart.log, "sh", "-c", GATED)
    assert run.stdout.readline() == "started 0\n"
    cluster.gpurota("drain", "host0")
    cluster.cancel(holder)
    rest = ""
    while "started" not in rest:
        rest += next_line(run)
    (cluster.work / "go").touch()
    whole = "started 0\n" + rest + cluster.finish(run, expect=3).stdout
    assert whole.replace("Terminated\n", "") == "started 0\nstarted 1\nreleased\n"
    assert ("released" in apart.log.read_text()) == shared
    assert apart.gpurota("logs", 2).stdout == whole


@pytest.mark.parametrize("shared", [True, False], ids=["shared", "not shared"])
def test_a_follower_goes_with_a_job_that_moves(make_cluster, shared):
    apart = Apart(make_cluster(start=False), shared)
    cluster = apart.cluster
    cluster.require("store", "move")
    cluster.gpurota("cordon", "host1")
    job = cluster.burn("-o", apart.log, steps=300, step_ms=20)
    follower = apart.start("logs", "-f", job)
    seen = follower.stdout.readline()
    cluster.suspend(job, "stored")
    cluster.gpurota("uncordon", "host1")
    cluster.gpurota("drain", "host0")
    cluster.resume(job)
    assert steps_in(seen + follower.stdout.read()) == list(range(1, 301))
    cluster.finish(follower)
    assert [stint["host"] for stint in cluster.show(job)["stints"]] == ["host0", "host1"]


def resident_bytes(pid):
    return int(read_proc(pid, "statm")[0].split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_a_reader_that_stops_costs_the_daemons_nothing_and_loses_nothing(apart):
    cluster = apart.cluster
    size = 64 << 20
    job = cluster.submit("-w", "host0", "-o", apart.log, "sh", "-c", f"{GATED[:-6]} head -c {size} /dev/zero")
    follower = apart.start("logs", "-f", job)
    assert follower.stdout.readline() == "started 0\n"
    daemons = [cluster.pid(name) for name in ("leader", "host0", "host1")]
    before = sum(map(resident_bytes, daemons))
    follower.send_signal(signal.SIGSTOP)
    try:
        (cluster.work / "go").touch()
        cluster.wait(job)
        assert apart.gpurota("run", "-w", "host0", "-o", apart.logs / "other", "echo", "hi").stdout == "hi\n"
        assert sum(map(resident_bytes, daemons)) - before < size / 4
    finally:
        follower.send_signal(signal.SIGCONT)
    assert len(cluster.finish(follower).stdout) == len("released\n") + size


def test_a_log_whose_host_is_down_is_read_here_if_it_can_be(apart):
    cluster = apart.cluster
    apart.gpurota("run", "-w", "host0", "-o", apart.log, "echo", "kept")
    cluster.kill("host0")
    here = cluster.gpurota("logs", 1, env={"GPUROTA_SOCKET": cluster.socket("host1")})
    assert here.stdout == apart.log.read_text() and "host0 is unreachable" in here.stderr


def test_a_terminal_is_attached_from_another_host_and_through_a_restart_of_the_leader(make_cluster):
    cluster = make_cluster(hosts=2)
    ours, theirs = pty.openpty()
    seen = bytearray()

    def expect(text):
        def arrived():
            while select.select([ours], [], [], 0)[0]:
                seen.extend(os.read(ours, 65536))
            return text in seen

        wait_until(arrived, lambda: f"{text} in {seen[-500:]}")

    try:
        script = "echo ready; read a; seq 60000; echo got-$a; read b; echo got-$b; exit 4"
        on_host1 = {"GPUROTA_SOCKET": cluster.socket("host1")}
        command = ["run", "--pty", "-w", "host0", "sh", "-c", script]
        run = cluster.start_gpurota(*command, env=on_host1, stdin=theirs, stdout=theirs)
        expect(b"ready")
        os.write(ours, b"one\n")
        expect(b"60000\r\ngot-one")
        cluster.restart("leader")
        os.write(ours, b"two\n")
        expect(b"got-two")
        cluster.finish(run, expect=4)
    finally:
        os.close(ours)
        os.close(theirs)
