"""A job has its own GPUs, its owner's rights, and nothing more."""

import os
import sys
from pathlib import Path

import pytest
from harness.judge import (
    PROTECTED,
    assert_intact,
    displace,
    endings,
    occupy,
    running_burn,
    slow_burn,
    wrap_criu,
)
from harness.support import USER, wait_until

WITHOUT_SHIM = ("env", "-u", "LD_PRELOAD", "-u", "CUDA_VISIBLE_DEVICES")

# The nodes have no driver behind them, so EPERM is the filter and any other answer is not.
PROBES_DEVICES = """
import errno, os, sys, time
def allowed(index):
    try:
        os.close(os.open(f"{sys.argv[1]}/nvidia{index}", os.O_RDWR))
    except OSError as error:
        return error.errno != errno.EPERM and os.access(f"{sys.argv[1]}/nvidia{index}", os.R_OK)
    return True
for turn in ("first", "second"):
    while not os.path.exists(turn):
        time.sleep(0.05)
    open("/dev/zero").close()
    print(turn, [index for index in (0, 1) if allowed(index)], flush=True)
"""


@pytest.mark.parametrize("rung", ["parked", "stored"])
@pytest.mark.parametrize("wrapper", [(), WITHOUT_SHIM])
def test_a_job_can_open_only_its_own_gpu_before_and_after_a_move(make_cluster, wrapper, rung):
    cluster = make_cluster(gpus=2)
    cluster.require("device_filter", "store")
    probe = [*wrapper, sys.executable, "-c", PROBES_DEVICES, cluster.dir / "host0/dev"]
    (cluster.work / "first").touch()
    job = cluster.submit(*PROTECTED, "--", *probe, user=USER)
    cluster.wait_for_log(job, "first")
    occupant = occupy(cluster)
    cluster.suspend(job, rung)
    displace(cluster, occupant)
    (cluster.work / "second").touch()
    cluster.resume(job)
    before, after = (cluster.gpus().index(stint["gpus"][0]) for stint in cluster.wait(job)["stints"])
    assert before != after
    assert cluster.log(job) == f"first [{before}]\nsecond [{after}]\n"


def test_the_driver_shows_a_job_without_the_shim_only_its_own_gpu(make_cluster):
    cluster = make_cluster(gpus=2)
    cluster.require("device_filter")
    occupy(cluster)
    job = cluster.submit("--", *WITHOUT_SHIM, *cluster.programs.burn_command("--device", "all", steps=3))
    (stint,) = cluster.wait(job)["stints"]
    assert {work.gpu for work in cluster.record().work(job=job)} == set(stint["gpus"])


def test_without_the_filter_a_job_is_told_its_gpu_by_uuid(make_cluster):
    cluster = make_cluster(gpus=2, agent=["--without", "device-filter"])
    occupy(cluster)
    job = cluster.burn(steps=3)
    (stint,) = cluster.wait(job)["stints"]
    assert {work.gpu for work in cluster.record().work(job=job)} == set(stint["gpus"])


def test_a_job_runs_as_its_owner_in_a_world_of_its_own(cluster):
    cluster.require("namespaces")
    script = """id -u; id -G; echo $PPID; ls /proc | grep -c "^[0-9]"
        ls /dev/shm; ls /proc/self/fd | wc -l; stat -c %u $TMPDIR"""
    job = cluster.submit("--", "sh", "-c", script, user=USER)
    cluster.wait(job)
    uid, groups, parent, processes, descriptors, tmpdir_owner = cluster.log(job).split()
    assert (uid, groups, parent, tmpdir_owner) == (str(USER), str(USER), "1", str(USER))
    assert int(processes) <= 4
    assert descriptors == "4"
    assert Path(cluster.show(job)["output"]).stat().st_uid == USER


def test_what_a_job_leaves_running_ends_with_it(make_cluster):
    for options in ([], ["--without", "cgroups", "--without", "namespaces"]):
        cluster = make_cluster(agent=options)
        job = cluster.submit("--", "sh", "-c", "setsid sleep 3600 & (setsid sleep 3600 &); sleep 0.2")
        cluster.wait(job)
        assert not cluster.job_processes(job)


@pytest.fixture
def secret(cluster):
    """As long as the file `data`, and with its mode, but in a directory that only root may enter."""
    cluster.require("store")
    vault = cluster.root / "vault"
    vault.mkdir(mode=0o700)
    (vault / "data").write_text("secret\n")
    (vault / "data").chmod(0o644)
    return vault / "data"


def assert_held(cluster, job, why):
    cluster.resume(job)
    view = cluster.wait_for(job, lambda view: view["held"])
    assert view["state"] == "stored"
    assert why in view["reason"]
    assert not cluster.job_processes(job)


@pytest.mark.parametrize("user", [None, USER])
def test_a_log_swapped_for_a_symlink_gains_a_stored_job_nothing(cluster, secret, user):
    job = slow_burn(cluster, steps=200, user=user)
    cluster.suspend(job, "stored")
    log = Path(cluster.show(job)["output"])
    aside = log.rename(cluster.work / "aside")
    log.symlink_to(secret)
    assert_held(cluster, job, "symbolic link")
    assert secret.read_text() == "secret\n"

    aside.rename(log)
    cluster.resume(job)
    assert_intact(cluster, job, steps=200)


READS_LATER = """
mkdir own; echo public >own/data; exec 7<own/data
echo ready; while [ ! -e go ]; do sleep 0.05; done; cat <&7
"""


def stored_reader(cluster):
    job = cluster.submit("--", "sh", "-c", READS_LATER, user=USER)
    cluster.wait_for_log(job, "ready")
    cluster.suspend(job, "stored")
    (cluster.work / "go").touch()
    return job


@pytest.mark.parametrize("swap", ["file", "directory", "unreadable"])
def test_no_other_file_can_be_swapped_either(cluster, secret, swap):
    job = stored_reader(cluster)
    own = cluster.work / "own"
    (own / "data").unlink()
    if swap == "file":
        (own / "data").symlink_to(secret)
    elif swap == "directory":
        own.rmdir()
        own.symlink_to(secret.parent)
    else:
        secret.chmod(0o600)
        os.link(secret, own / "data")
    assert_held(cluster, job, str(own / "data"))
    assert "secret" not in cluster.log(job)


def test_a_swap_between_the_check_and_criu_is_caught_before_the_job_runs(make_cluster):
    cluster = make_cluster(start=False)
    vault = cluster.root / "vault"
    vault.mkdir(mode=0o700)
    (vault / "data").write_text("secret\n")
    data = cluster.work / "own/data"
    criu = wrap_criu(cluster, f'if [ "$1" = restore ] && [ -e {data} ]; then ln -sf {vault}/data {data}; fi')
    cluster.start(agent=["--criu", criu])
    cluster.require("store")
    job = stored_reader(cluster)
    assert_held(cluster, job, f"{data} was replaced")
    assert "secret" not in cluster.log(job)


def test_an_image_in_which_a_link_has_replaced_an_open_file_is_not_kept(make_cluster):
    """The link is planted as it could be from outside: after CRIU has noted the name, and before tar runs."""
    cluster = make_cluster(start=False)
    planted = cluster.root / "planted"
    (planted / "d").mkdir(parents=True)
    (planted / "d/f").symlink_to("/etc/hostname")
    tar = cluster.root / "tar"
    tar.write_text(f"#!/bin/sh\nexec /bin/tar -C {planted} -czf - .\n")
    tar.chmod(0o755)
    before = f"[ ! -e {cluster.work}/plant ] || PATH={cluster.root}:$PATH"
    cluster.start(agent=["--criu", wrap_criu(cluster, before)])
    cluster.require("store")
    job = cluster.submit(
        "--", "sh", "-c", "mkdir /dev/shm/d; exec 7>>/dev/shm/d/f; touch plant; sleep 3600", user=USER
    )
    wait_until((cluster.work / "plant").exists, "its file")
    assert "a link stands in the way" in cluster.suspend(job, "stored", expect=2).stderr
    assert not list((cluster.dir / f"host0/jobs/{job}/images").iterdir())


def test_a_file_that_is_removed_behind_the_checks_back_fails_the_dump(make_cluster):
    cluster = make_cluster(start=False)
    data = cluster.work / "own/data"
    cluster.start(agent=["--criu", wrap_criu(cluster, f'[ "$1" != dump ] || rm -f {data}')])
    cluster.require("store")
    job = cluster.submit("--", "sh", "-c", READS_LATER, user=USER)
    cluster.wait_for_log(job, "ready")
    assert "renamed or removed during the dump" in cluster.suspend(job, "stored", expect=2).stderr


HOLDS_A_SOCKET = """
import os, socket, time
os.mkdir("own")
os.dup2(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).detach(), 9)
print("ready", flush=True)
time.sleep(3600)
"""
BINDS_A_COPY = """
import ctypes, os, pathlib, socket
PIDFD_GETFD = 438
holder = os.pidfd_open(int(pathlib.Path({holder!r}).read_text()))
if not os.path.exists({path!r}):
    socket.socket(fileno=ctypes.CDLL(None).syscall(PIDFD_GETFD, holder, 9, 0)).bind({path!r})
"""


def test_the_audit_refuses_a_socket_that_is_named_behind_the_checks_back(make_cluster):
    cluster = make_cluster(start=False)
    # The job is frozen by then, but its owner can have a copy of the socket outside.
    bind = cluster.root / "bind.py"
    path = cluster.work / "own/socket"
    bind.write_text(BINDS_A_COPY.format(path=str(path), holder=str(cluster.root / "holder")))
    before = f'[ "$1" != dump ] || [ ! -e {cluster.root}/holder ] || {sys.executable} {bind}'
    cluster.start(agent=["--criu", wrap_criu(cluster, before)])
    cluster.require("store")
    job = cluster.submit("--", sys.executable, "-c", HOLDS_A_SOCKET, user=USER)
    cluster.wait_for_log(job, "ready")
    (pid,) = [pid for pid, line in cluster.job_processes(job).items() if line.startswith(sys.executable)]
    (cluster.root / "holder").write_text(str(pid))
    assert f"{path} was renamed or removed" in cluster.suspend(job, "stored", expect=2).stderr


def test_a_log_is_opened_with_its_owners_rights(cluster, secret):
    occupant = occupy(cluster)
    job = cluster.submit("-o", "out", "--", "echo", "written", user=USER)
    (cluster.work / "out").symlink_to(secret)
    cluster.cancel(occupant)
    assert "Permission denied" in cluster.wait(job, expect=125)["reason"]
    assert secret.read_text() == "secret\n"


def test_a_jobs_record_and_image_are_for_root_alone(cluster):
    cluster.require("store")
    job = running_burn(cluster, steps=100000, user=USER)
    cluster.suspend(job, "stored")
    directory = cluster.dir / f"host0/jobs/{job}"
    for path in (directory / "record", directory / "images/1/manifest"):
        assert path.exists()
        cluster.execute("cat", path, user=USER, expect=1)


@pytest.mark.parametrize("on_preempt, rung", [("suspend", "park"), ("requeue", "requeue")])
def test_a_job_that_ignores_the_gate_and_sigterm_still_loses_its_gpu(cluster, on_preempt, rung):
    burn = cluster.programs.burn_command("--ignore-sigterm", steps=100000, memory="180M")
    deaf = cluster.submit("--on-preempt", on_preempt, "--grace", "1s", "--", *WITHOUT_SHIM, *burn)
    cluster.wait_for_progress(deaf)
    paid = cluster.burn(*PROTECTED, steps=20, memory="180M")
    assert_intact(cluster, paid, steps=20, memory="180M")
    assert endings(cluster.show(deaf))[0] == rung
    assert not cluster.record().overlaps()
    cluster.cancel(deaf)
    wait_until(lambda: not cluster.job_processes(deaf), "its end")
