"""The host's side of health and repair. Most tests play the leader, to see exactly what an agent reports."""

import os
import signal
import socket
import time

import pytest
from harness import wire
from harness.judge import PROTECTED, running_burn
from harness.support import PATIENCE, is_alive, read_proc, wait_until

NOTE, DRAIN, EVICT = range(3)
HOOK, BURN_IN, PASSED, FAILED = range(4)


class StandIn:
    """Takes the place of a cluster's leader, for its one agent."""

    def __init__(self, cluster, messages):
        self.cluster, self.messages = cluster, messages
        self.gpus = cluster.gpus()
        agent = cluster.pid("host0")
        self.agent_command = ["env", *read_proc(agent, "environ")[:-1], *read_proc(agent, "cmdline")[:-1]]
        cluster.kill("leader")
        path = cluster.dir / "leader/leader.sock"
        path.unlink(missing_ok=True)
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.settimeout(PATIENCE)
        self.listener.bind(str(path))
        self.listener.listen()
        self.connection = None
        self.outsiders = []
        self.accept()

    def accept(self):
        if self.connection:
            self.connection.close()
        self.connection, _ = self.listener.accept()
        self.connection.settimeout(PATIENCE)
        hello = wire.receive(self.connection, self.messages.AgentMessage).hello
        self.info, self.status = hello.host, hello.status
        self.send(welcome={"cluster": "stand-in"})

    def send(self, **kind):
        wire.send(self.connection, self.messages.LeaderMessage(epoch=1, **kind))

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not (found := condition(self.status)):
            assert time.monotonic() < deadline, f"the agent's status stays as it is:\n{self.status}"
            try:
                message = wire.receive(self.connection, self.messages.AgentMessage)
            except (EOFError, ConnectionError):
                self.accept()
                continue
            if message.HasField("status"):
                self.status = message.status
                self.outsiders += self.status.outsiders
        return found

    def ailment(self, source):
        return self.until(lambda status: [one for one in status.ailments if one.source == source])[0]

    def order(self, number, **fields):
        self.send(repair={"id": number, "cures": [one.id for one in self.status.ailments], **fields})

    def outcome(self, number):
        return self.until(lambda s: [one for one in s.repairs if one.id == number and one.stage >= PASSED])[0]

    def repair(self, number, **fields):
        self.order(number, burn_in=True, **fields)
        return self.outcome(number)

    def restart_agent(self, meanwhile=lambda: None):
        self.cluster.kill("host0")
        meanwhile()
        self.cluster.spawn(*self.agent_command, stderr=None)
        self.accept()

    def close(self):
        self.connection.close()
        self.listener.close()


@pytest.fixture
def stand_in(make_cluster, messages):
    made = []

    def make(cluster=None, **options):
        made.append(StandIn(cluster or make_cluster(**options), messages))
        return made[-1]

    yield make
    for leader in made:
        leader.close()


def script(cluster, name, text):
    # Or else anyone could replace it, and the agent would refuse to run it.
    cluster.root.chmod(0o1777)
    path = cluster.root / name
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def health(cluster):
    return next(check for check in cluster.json("doctor")["checks"] if check["name"] == "health")


def index_of(cluster, job):
    return cluster.gpus().index(cluster.record().work(job=job)[0].gpu)


def test_an_xid_13_fails_only_its_job(make_cluster):
    cluster = make_cluster(gpus=2)
    guilty, other = (running_burn(cluster, steps=100000) for _ in range(2))
    gpu = index_of(cluster, guilty)
    cluster.inject("xid", 13, gpu=gpu)
    view = cluster.wait(guilty, expect=1)
    assert view["state"] == "failed" and "Xid 13" in view["reason"]
    successor = cluster.burn(steps=3)
    cluster.wait(successor)
    assert index_of(cluster, successor) == gpu
    cluster.wait_for_progress(other)
    assert len(cluster.show(other)["stints"]) == 1 and health(cluster)["ok"]


@pytest.mark.parametrize("dies", [True, False], ids=["it exits of the fault", "it would run on"])
def test_a_fatal_xid_ends_a_stint_as_a_fault_and_spares_the_other_gpus(make_cluster, dies):
    cluster = make_cluster(gpus=2)
    burn = cluster.programs.burn_command(steps=100000)
    ruined = cluster.submit("--", "sh", "-c", '"$@"' if dies else '"$@"; sleep 600', "sh", *burn)
    cluster.wait_for_progress(ruined, 2)
    # Its window keeps it there when the repair goes on to a reboot.
    other = running_burn(cluster, *PROTECTED, steps=100000)
    # The agent then wakes to the exit and the event at once.
    cluster.kill("host0", signal.SIGSTOP)
    processes = cluster.job_processes(ruined)
    gpus = (cluster.dir / "host0/dev/uuids").read_text().split()
    cluster.inject("xid", 48, "permanent", gpu=gpus.index(cluster.record().work(job=ruined)[0].gpu))
    if dies:
        wait_until(lambda: not any(map(is_alive, processes)), "the job to die")
    cluster.kill("host0", signal.SIGCONT)
    stint = cluster.wait_for(ruined, lambda view: view["stints"][0]["ended_by"])["stints"][0]
    assert stint["ended_by"] == "fault" and "Xid 48" in stint["reason"]
    assert "Xid 48" in health(cluster)["detail"] and not health(cluster)["ok"]
    cluster.wait_for_progress(other)
    assert len(cluster.show(other)["stints"]) == 1


def test_each_injection_becomes_the_right_ailment(stand_in):
    expected = [
        (("xid", 48), {("xid-48", EVICT, "reset", False)}),
        (("xid", 79), {("xid-79", EVICT, "reboot", True), ("lost", EVICT, "reboot", True)}),
        (("xid", 43), set()),
        (("xid", 62), {("xid-62", DRAIN, "reset", False)}),
        (("ecc",), {("ecc", EVICT, "reset", False)}),
        (("row-remap",), {("row-remap", DRAIN, "reset", False)}),
        (("nvlink",), {("nvlink", DRAIN, "reset", False)}),
        (("throttling",), {("throttling", DRAIN, "reset", False)}),
        (("lost",), {("lost", EVICT, "reboot", True)}),
    ]
    leader = stand_in(gpus=len(expected), agent=["--health-rule=62=drain"])
    for gpu, (trouble, _) in enumerate(expected):
        leader.cluster.inject(*trouble, gpu=gpu)
    leader.until(lambda status: len(status.ailments) >= sum(len(found) for _, found in expected))
    for uuid, (trouble, found) in zip(leader.gpus, expected, strict=True):
        ailments = [one for one in leader.status.ailments if one.gpu == uuid]
        assert {(a.source, a.action, a.remedy, a.whole_host) for a in ailments} == found, trouble
    before = list(leader.status.ailments)
    leader.restart_agent()
    assert list(leader.status.ailments) == before


def test_only_the_right_hook_and_a_burn_in_clear_an_ailment(stand_in):
    leader = stand_in(gpus=2, agent=["--outsiders=deny"])
    cluster, gpu = leader.cluster, leader.gpus[1]
    assert list(leader.info.hooks) == ["reboot", "reset", "ticket"]
    cluster.inject("xid", 48, gpu=1)
    leader.ailment("xid-48")
    by_hand = cluster.execute(cluster.programs.simgpu, "reset", "--dir", cluster.dir, "host0", 1, expect=2)
    assert f"in use by pid {cluster.pid('host0')}" in by_hand.stderr

    assert b"no hook named pray" in leader.repair(1, gpu=gpu, hook="pray").detail
    unaided = leader.repair(2, gpu=gpu)
    assert unaided.stage == FAILED and b"burn-in" in unaided.detail and leader.status.ailments
    assert leader.repair(3, gpu=gpu, hook="reset").stage == PASSED and not leader.status.ailments
    assert {work.gpu for work in cluster.record().work()} == {gpu} and not leader.outsiders

    cluster.inject("xid", 95, "permanent", gpu=1)
    leader.ailment("xid-95")
    assert leader.repair(4, gpu=gpu, hook="reset").stage == FAILED
    leader.order(5, gpu=gpu, hook="ticket", reason=b"it keeps failing", cures=[])
    assert leader.outcome(5).stage == PASSED and leader.status.ailments
    assert (cluster.dir / "host0/tickets").read_text() == f"{gpu}: it keeps failing\n"


def test_a_gpu_that_is_missing_at_the_start_is_reported_and_comes_back(stand_in):
    leader = stand_in(gpus=2)
    leader.restart_agent(meanwhile=lambda: leader.cluster.inject("lost", gpu=0))
    assert leader.ailment("lost").gpu == leader.gpus[0]
    assert [gpu.uuid for gpu in leader.info.gpus] == leader.gpus[1:]
    assert b"needs a reboot" in leader.repair(1, hook="reset").detail
    assert leader.repair(2, hook="reboot").stage == PASSED
    assert [gpu.uuid for gpu in leader.info.gpus] == leader.gpus and not leader.status.ailments


@pytest.mark.parametrize("reboots", [False, True])
def test_a_hook_runs_once_whatever_restarts(make_cluster, stand_in, messages, reboots):
    cluster = make_cluster(start=False)
    runs, go = cluster.root / "runs", cluster.root / "go"
    hook = script(
        cluster, "hook", f"echo $$ >>{runs}; until [ -e {go} ]; do sleep 0.05; done; echo no; exit 3"
    )
    cluster.start(agent=[f"--hook=upgrade={hook}"])
    leader = stand_in(cluster)
    leader.order(1, hook="upgrade", burn_in=True)
    pid = int(wait_until(lambda: runs.exists() and runs.read_text(), "the hook"))

    def reboot():
        os.killpg(os.getpgid(pid), signal.SIGKILL)
        path = cluster.dir / "host0/health/record"
        record = messages.HealthRecord.FromString(path.read_bytes())
        record.repairs[0].hook_boot = "an earlier boot"
        path.write_bytes(record.SerializeToString())

    leader.restart_agent(reboot if reboots else lambda: None)
    leader.order(1, hook="upgrade", burn_in=True)
    go.touch()
    report = leader.outcome(1)
    assert runs.read_text() == f"{pid}\n"
    if reboots:
        assert report.stage == PASSED and cluster.record().work()
    else:
        assert report.stage == FAILED and b"exited with 3: no" in report.detail


def test_a_check_raises_an_ailment_until_it_passes(make_cluster, stand_in):
    cluster = make_cluster(start=False)
    full = cluster.root / "full"
    disk = script(cluster, "disk", f'[ ! -e {full} ] || {{ echo "no room on $GPUROTA_HOST"; exit 2; }}')
    anyones = script(cluster, "anyones", f"touch {cluster.root}/ran")
    anyones.chmod(0o777)
    checks = [
        f"disk every=0.2s 2=evict {disk}",
        f"open {anyones}",
        "slow limit=0.1s timeout=note /bin/sleep 600",
    ]
    cluster.start(agent=[f"--health-check={check}" for check in checks])
    leader = stand_in(cluster)
    assert b"others can change" in leader.ailment("check:open").detail and not (cluster.root / "ran").exists()
    assert leader.ailment("check:slow").action == NOTE
    full.touch()
    ailment = leader.ailment("check:disk")
    assert (ailment.action, ailment.whole_host, ailment.detail) == (EVICT, True, b"no room on host0")
    assert b"still fails" in leader.repair(1, cures=[ailment.id]).detail
    full.unlink()
    leader.until(lambda status: {one.source for one in status.ailments} == {"check:open", "check:slow"})


def test_a_hung_driver_is_an_ailment_until_it_answers(stand_in):
    leader = stand_in(agent=["--driver-timeout=3s"])
    leader.cluster.kill("host0/dev", signal.SIGSTOP)
    try:
        assert leader.ailment("driver").action == DRAIN
    finally:
        leader.cluster.kill("host0/dev", signal.SIGCONT)
    leader.until(lambda status: not status.ailments)


def test_a_hook_or_a_check_that_runs_on_is_ended(stand_in):
    check = "--health-check=loud every=1h limit=0.2s timeout=note /usr/bin/yes"
    leader = stand_in(
        agent=[check, "--hook=stuck=/bin/sh -c 'echo $GPUROTA_REASON; sleep 617'", "--hook-timeout=5s"]
    )
    assert b"did not end" in leader.ailment("check:loud").detail
    report = leader.repair(1, hook="stuck", reason=b"an upgrade")
    assert report.stage == FAILED and b"did not end within 5s: an upgrade" in report.detail
    wait_until(lambda: "sleep 617" not in leader.cluster.processes().values(), "the end of the hook's child")


def test_a_hook_or_a_burn_in_that_others_can_change_is_not_run(make_cluster, stand_in):
    cluster = make_cluster(start=False)
    (cluster.root / "open").mkdir()
    (cluster.root / "open").chmod(0o777)
    anyones = script(cluster, "open/anyones", f"touch {cluster.root}/ran")
    (cluster.root / "link").symlink_to(anyones)
    hooks = [f"--hook=linked={cluster.root}/link", f"--hook=read=/bin/sh {anyones}"]
    cluster.start(agent=[*hooks, f"--burn-in={anyones}"])
    leader = stand_in(cluster)
    for number, hook in enumerate(("linked", "read", ""), start=1):
        report = leader.repair(number, hook=hook)
        assert report.stage == FAILED and b"was not run: others can change" in report.detail
    assert not (cluster.root / "ran").exists()
