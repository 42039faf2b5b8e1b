"""Root does nothing for a user that the user could not do. docs/security.md lists the guards."""

import os
import socket
import sys
from pathlib import Path

import pytest
from harness import wire
from harness.judge import occupy
from harness.support import OTHER_USER, PATIENCE, USER, is_alive, read_proc, require_root, wait_until
from test_adoption import Stranger


@pytest.fixture(autouse=True)
def as_root():
    require_root()


def python_job(cluster, setup, afterwards="time.sleep(3600)"):
    """A user's job that has run `setup`."""
    program = f"import os, socket, time\n{setup}\nprint('ready', flush=True)\n{afterwards}"
    job = cluster.submit("--", sys.executable, "-c", program, user=USER)
    cluster.wait_for_log(job, "ready")
    return job


def init_of(cluster, job):
    (pid,) = (pid for pid, line in cluster.job_processes(job).items() if line.split()[0].endswith("/init"))
    return pid


def ask_as(user, cluster, messages, request):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(PATIENCE)
        os.seteuid(user)
        try:
            connection.connect(str(cluster.socket()))
        finally:
            os.seteuid(0)
        wire.send(connection, request)
        return wire.receive(connection, messages.Response)


def test_a_request_cannot_name_its_own_caller_owner_or_process(cluster, messages):
    occupant = occupy(cluster)
    bystander = cluster.spawn("sleep", 3600, user=OTHER_USER)
    root = {"uid": 0, "is_operator": True}
    spec = {"argv": [b"id", b"-u"], "directory": bytes(cluster.work), "owner": root}
    adopting = {**spec, "host": b"host0", "adoption": {"pid": bystander.pid}}

    def ask(**kind):
        return ask_as(USER, cluster, messages, messages.Request(version=1, caller=root, **kind))

    for kind in ({"cancel": {"job": int(occupant)}}, {"shut_down": {}}):
        assert b"operator" in ask(**kind).failure.message
    group = {"name": b"g", "replicas": 1, "spec": adopting}
    assert b"only an agent can adopt" in ask(submit_groups={"groups": [group]}).failure.message
    job = str(ask(submit={"spec": adopting}).submitted.job.id)
    assert cluster.state(occupant) == "running"
    cluster.cancel(occupant)
    assert cluster.wait(job)["adopted_pid"] is None
    assert cluster.log(job) == f"{USER}\n"


def test_a_jobs_environment_reaches_no_program_of_roots_nor_the_agents_the_job(make_cluster):
    cluster = make_cluster(start=False)
    cluster.environment["AGENTS_OWN"] = "1"
    cluster.start()
    del cluster.environment["AGENTS_OWN"]
    cluster.require("store")
    # The loader of each program that has these makes a file.
    marks = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": cluster.work / "loaded"}
    script = "echo ready ${AGENTS_OWN-alone}; exec sleep 3600"
    job = cluster.submit("--", "sh", "-c", script, user=USER, env=marks)
    cluster.wait_for_log(job, "ready")
    cluster.suspend(job, "stored")
    cluster.resume(job)
    cluster.wait_for(job, "running")
    assert cluster.gpurota("logs", job).stdout == "ready alone\n"
    assert {path.stat().st_uid for path in cluster.work.glob("loaded.*")} == {USER}


def test_a_directory_is_entered_and_a_log_opened_only_as_the_owner_could(cluster):
    occupant = occupy(cluster)
    closed = cluster.work / "closed"
    closed.mkdir()
    shut_out = cluster.submit("-o", cluster.work / "out", "--", "true", user=USER, cwd=closed)
    piped = cluster.submit("-o", "pipe", "--", "true", user=USER)
    closed.chmod(0o700)
    os.mkfifo(cluster.work / "pipe")
    (cluster.work / "pipe").chmod(0o666)
    with open(os.open(cluster.work / "pipe", os.O_RDONLY | os.O_NONBLOCK)):
        cluster.cancel(occupant)
        assert "cannot enter the directory" in cluster.wait(shut_out, expect=125)["reason"]
        assert "neither a regular file" in cluster.wait(piped, expect=125)["reason"]


def test_a_job_can_neither_read_its_init_nor_rearrange_its_kit(cluster):
    cluster.require("namespaces")
    script = """cd /dev/shm/.gpurota
        for try in 'cat init' 'ls /proc/1/fd/' 'mv ../.gpurota ../other' 'rm -f control' 'touch libgpurota.so'
        do $try >/dev/null 2>&1 && echo "$try"; done; ls"""
    job = cluster.submit("--", "sh", "-c", script, user=USER)
    cluster.wait(job)
    assert cluster.log(job).split() == ["control", "init", "libgpurota.so", "tmp"]


def test_no_link_leads_the_agent_from_a_kit_to_a_file_of_the_hosts(cluster):
    """No job can make this link, so the test does."""
    cluster.require("namespaces")
    job = python_job(cluster, "")
    elsewhere = cluster.root / "elsewhere"
    elsewhere.mkdir()
    (elsewhere / "control").write_text("not a page\n")
    kit = Path(f"/proc/{init_of(cluster, job)}/root/dev/shm/.gpurota")
    kit.rename(kit.with_name("aside"))
    kit.symlink_to(elsewhere)
    refusal = cluster.suspend(job, "paused", expect=None)
    assert (elsewhere / "control").read_bytes() == b"not a page\n"
    assert "symbolic link" in refusal.stderr


def test_clearing_a_jobs_tmpdir_follows_no_link(make_cluster):
    cluster = make_cluster(agent=["--without", "namespaces"])
    kept = cluster.root / "kept"
    kept.mkdir()
    (kept / "data").touch()
    job = cluster.submit("--", "sh", "-c", f"ln -s {kept} $TMPDIR/link && echo $TMPDIR", user=USER)
    cluster.wait(job)
    wait_until(lambda: not Path(cluster.log(job).strip()).exists(), "the end of its TMPDIR")
    assert (kept / "data").exists()


def test_a_file_that_keeps_its_openers_rights_is_not_reopened_by_root(cluster):
    cluster.require("store")
    for name, mode in (("mem", "rb"), ("pagemap", "rb"), ("oom_score_adj", "wb")):
        job = python_job(cluster, f"held = open('/proc/self/{name}', '{mode}')")
        refusal = cluster.suspend(job, "stored", expect=2).stderr
        assert f"/{name} open, which would come back with root's rights" in refusal
        cluster.cancel(job)
    cluster.suspend(python_job(cluster, "held = open('/proc/self/status')"), "stored")


OPENS_ITS_CGROUP = """
while not os.path.exists("cgroup"): time.sleep(0.05)
held = open("cgroup/cgroup.procs", "wb")
print("opened", flush=True)
time.sleep(3600)
"""


def test_a_job_that_can_write_to_a_cgroup_is_not_stored(cluster):
    """The file is given to the user, as systemd does when it delegates."""
    cluster.require("store")
    job = python_job(cluster, "", OPENS_ITS_CGROUP)
    init = str(init_of(cluster, job))
    lists = (path for top in cluster.cgroups() for path in top.rglob("cgroup.procs"))
    (members,) = (path for path in lists if init in path.read_text().split())
    os.chown(members, USER, USER)
    (cluster.work / "cgroup").symlink_to(members.parent)
    cluster.wait_for_log(job, "opened")
    refusal = cluster.suspend(job, "stored", expect=2).stderr
    assert f"{members} open, which would come back with root's rights" in refusal


# A namespace's file is of a kind that is dropped before a dump. Two of the three are then covered, so that
# their listed paths lead through links, as they would after a rename between the listing and the unmount.
MISLEADING_MOUNTS = """
cd "$HOME"
mkdir -p covered/way kept/first kept/second
mount -t ramfs none kept/first
mount -t ramfs none kept/second
for file in dropped covered/way/first covered/second
do touch $file; mount --bind /proc/self/ns/uts $file; done
mount -t ramfs none covered
ln -s ../kept covered/way
ln -s ../kept/second covered/second
"""


def test_no_link_leads_the_dropping_of_a_mount_to_another(make_cluster):
    cluster = make_cluster(start=False)
    cluster.start_with_own_mounts()
    cluster.require("store")
    cluster.in_own_mounts("sh", "-ec", MISLEADING_MOUNTS)
    job = python_job(cluster, "")
    table = Path(f"/proc/{init_of(cluster, job)}/mounts")

    def mounted():
        return {name for name in ("dropped", "kept/first", "kept/second") if f"/{name} " in table.read_text()}

    assert mounted() == {"dropped", "kept/first", "kept/second"}
    # Whether CRIU can dump what is left does not matter, and the job runs on either way.
    cluster.gpurota("checkpoint", job, expect=None)
    assert mounted() == {"kept/first", "kept/second"}


SENDS = """
a, b = socket.socketpair(type=socket.SOCK_DGRAM)
a.send(b"x" * 99)
socket.send_fds(a, [b"y"], [held := os.open({path}, os.O_RDWR | os.O_CREAT)])
"""
RECEIVES = """
while not os.path.exists("go"): time.sleep(0.05)
b.recv(99)
print(len(socket.recv_fds(b, 1, 1)[1]), "received")
"""


def test_a_descriptor_in_flight_is_stored_only_if_its_file_is_the_jobs_own(cluster):
    cluster.require("store")
    os.mkfifo(cluster.work / "pipe")
    (cluster.work / "pipe").chmod(0o666)
    for path in ("data", "pipe", "/proc/self/comm"):
        job = python_job(cluster, SENDS.format(path=repr(path)) + "os.close(held)" * ("proc" in path))
        assert "is waiting in one of its sockets" in cluster.suspend(job, "stored", expect=2).stderr
        cluster.cancel(job)
    job = python_job(cluster, SENDS.format(path="os.environ['TMPDIR'] + '/data'"), RECEIVES)
    cluster.suspend(job, "stored")
    (cluster.work / "go").touch()
    cluster.resume(job)
    cluster.wait(job)
    assert "1 received" in cluster.log(job)


def test_a_name_cannot_forge_a_line_of_the_agents_log(cluster):
    cluster.require("store")
    name = repr("d/a\nforged\x1b[2J")
    job = python_job(cluster, f"os.mkdir('d'); held = open({name}, 'w'); os.unlink({name})")
    cluster.suspend(job, "stored", expect=2)
    log = cluster.daemon_log("host0")
    assert r"a\nforged\x1b[2J" in log
    assert "\nforged" not in log and "\x1b" not in log


def test_an_adopted_job_has_no_process_of_another_users(cluster):
    """Its child stays root, as one that it had started with sudo would."""
    script = f'sleep 3600 & echo $! >child; exec setpriv --reuid {USER} --regid {USER} --clear-groups "$@"'
    stranger = Stranger(cluster, "sh", "-c", script, "sh", steps=100000)
    job = stranger.job()
    stranger.wait_for_progress()
    child = int((cluster.work / "child").read_text())
    cluster.cancel(job)
    cluster.finish(stranger.process, expect=None)
    assert is_alive(child) and read_proc(child, "cmdline")[0] == "sleep"
    os.kill(child, 9)


@pytest.mark.parametrize("owner, mode", [(USER, 0o755), (0, 0o775), (0, 0o1777)])
def test_the_agent_keeps_no_records_where_others_can_change_them(workspace, owner, mode):
    state = workspace.root / "state"
    state.mkdir()
    os.chown(state, owner, owner)
    state.chmod(mode)
    flags = ["--state-dir", state, "--socket", state / "socket", "--leader", workspace.root / "leader.sock"]
    assert f"others can change {state}" in workspace.execute("gpurota-agent", *flags, expect=125).stderr
    assert not list(state.iterdir())


def test_root_makes_no_cluster_in_a_directory_of_another_users_unless_that_ran_sudo(make_cluster):
    cluster = make_cluster(start=False)
    cluster.dir.mkdir()
    os.chown(cluster.dir, USER, USER)
    refusal = cluster.up("--simulated", env={"SUDO_UID": OTHER_USER}, expect=2).stderr
    assert f"belongs to uid {USER}" in refusal
    assert not list(cluster.dir.iterdir())
    cluster.up("--simulated", env={"SUDO_UID": USER})


def test_the_job_map_is_written_through_no_link_of_a_users(make_cluster):
    cluster = make_cluster(start=False)
    cluster.root.chmod(0o1777)
    elsewhere, link = cluster.root / "elsewhere", cluster.root / "link"
    elsewhere.mkdir()
    cluster.execute("ln", "-s", elsewhere, link, user=USER)
    cluster.start(agent=[f"--job-map-dir={link}/map"])
    cluster.wait_for_line("host0", "the job map is out of date")
    assert not list(elsewhere.iterdir())
    os.lchown(link, 0, 0)
    wait_until((elsewhere / "map/0").exists, "the job map")


def test_root_maintains_a_ledger_with_none_of_its_own_groups(cluster):
    state, backup = cluster.root / "state", cluster.root / "backup"
    state.mkdir()
    os.chown(state, USER, USER)
    ledger = cluster.root / "ledger"
    cluster.execute("gpurota-leader", "--state-dir", cluster.dir / "leader", "--backup", ledger)
    os.chown(ledger, 0, OTHER_USER)
    ledger.chmod(0o660)
    (state / "ledger.sqlite").symlink_to(ledger)
    command = ["gpurota-leader", "--state-dir", state, "--backup", backup]
    assert "Permission denied" in cluster.execute(*command, extra_groups=[OTHER_USER], expect=2).stderr
    assert not backup.exists()


@pytest.mark.parametrize(
    "lacking, group, roots_groups",
    [("setuid", USER, []), ("setgid", USER, []), ("setgid", 0, [OTHER_USER])],
    ids=["uid", "gid", "groups"],
)
def test_root_leaves_a_ledger_alone_if_it_cannot_become_its_owner(cluster, lacking, group, roots_groups):
    state, backup = cluster.root / "state", cluster.root / "backup"
    state.mkdir()
    ledger = state / "ledger.sqlite"
    cluster.execute("gpurota-leader", "--state-dir", cluster.dir / "leader", "--backup", ledger)
    for path in (state, ledger):
        os.chown(path, USER, group)
    command = ["gpurota-leader", "--state-dir", state, "--backup", backup]
    without = ["setpriv", f"--bounding-set=-{lacking}", f"--inh-caps=-{lacking}"]
    refusal = cluster.execute(*without, *command, extra_groups=roots_groups, expect=2).stderr
    assert f"cannot act as the owner of {state}" in refusal
    assert not backup.exists()
    cluster.execute(*command, extra_groups=roots_groups)
    assert backup.exists()


def test_a_state_directory_in_roots_group_does_not_lend_its_owner_that_group(cluster):
    state, backup = cluster.root / "state", cluster.root / "backup"
    state.mkdir()
    ledger = state / "ledger.sqlite"
    cluster.execute("gpurota-leader", "--state-dir", cluster.dir / "leader", "--backup", ledger)
    os.chown(state, USER, 0)
    os.chown(ledger, 0, 0)
    ledger.chmod(0o660)
    command = ["gpurota-leader", "--state-dir", state, "--backup", backup]
    assert cluster.execute(*command, expect=None).returncode != 0
    assert not backup.exists()
    os.chown(ledger, USER, 0)
    cluster.execute(*command)
    assert backup.exists()
