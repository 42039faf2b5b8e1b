"""A stored job has no process, and comes back whole."""

import socket
import sys
from pathlib import Path

import pytest
from harness.judge import PROTECTED, assert_intact, displace, endings, occupy, running_burn, wrap_criu
from harness.programs import steps_in
from harness.support import PATIENCE, USER, require_root

JOBS = Path(__file__).parent / "jobs"


@pytest.fixture
def two_gpus(make_cluster):
    cluster = make_cluster(gpus=2)
    cluster.require("store", "move")
    return cluster


def test_twenty_stores_and_moves_of_a_job_with_threads_and_forked_children(two_gpus):
    cluster = two_gpus
    occupant = occupy(cluster)
    job = running_burn(
        cluster, *PROTECTED, steps=1200, step_ms=20, more=["--threads", 4, "--fork-children", 2]
    )
    # The job runs on while it is asked about, and its steps must last for twenty stints.
    log = Path(cluster.show(job)["output"])
    for _ in range(20):
        assert len(cluster.job_processes(job)) >= 3
        cluster.suspend(job, "stored")
        assert cluster.state(job) == "stored"
        assert not cluster.job_processes(job)
        occupant = displace(cluster, occupant)
        # Each thread may have a step to print that was done before the store.
        goal = len(steps_in(log.read_text())) + 5
        cluster.resume(job)
        cluster.wait_for(
            job, lambda view, goal=goal: view["state"] == "running" and len(steps_in(log.read_text())) >= goal
        )
    assert_intact(cluster, job, steps=1200)

    assert endings(cluster.show(job)) == ["store"] * 20 + ["exit"]
    used = [work.gpu for work in cluster.record().work(job=job)]
    assert sum(a != b for a, b in zip(used, used[1:], strict=False)) == 20
    assert (cluster.dir / "host0/moves").read_text().split()[1] == "visible"


def test_the_first_move_is_made_from_an_image_and_later_ones_are_not(two_gpus):
    cluster = two_gpus
    occupant = occupy(cluster)
    job = running_burn(cluster, *PROTECTED, steps=600)
    images = cluster.dir / f"host0/jobs/{job}/images"
    for _ in range(2):
        cluster.suspend(job)
        occupant = displace(cluster, occupant)
        cluster.resume(job)
        cluster.wait_for_progress(job, 2)
        assert [image.name for image in images.iterdir()] == ["1"]
    assert_intact(cluster, job, steps=600)


def test_a_driver_that_wants_all_of_the_hosts_gpus_paired_gets_them(make_cluster):
    cluster = make_cluster(gpus=2, simgpu=["--gpu-pairs", "all"])
    cluster.require("store", "move")
    occupant = occupy(cluster)
    job = running_burn(cluster, *PROTECTED, steps=400)
    cluster.suspend(job)
    displace(cluster, occupant)
    cluster.resume(job)
    assert_intact(cluster, job, steps=400)
    assert (cluster.dir / "host0/moves").read_text().split()[1] == "permutation"


def test_a_first_move_that_ruins_the_process_loses_nothing(two_gpus):
    cluster = two_gpus
    occupant = occupy(cluster)
    job = running_burn(cluster, *PROTECTED, steps=400)
    cluster.suspend(job)
    occupant = displace(cluster, occupant)
    for gpu in (0, 1):
        cluster.inject("fault", "restore", "terminal", "--count", 1, gpu=gpu)
    cluster.resume(job)
    cluster.wait_for(
        job, lambda _: any(e.result for e in cluster.record().select("checkpoint", call="restore"))
    )
    cluster.cancel(occupant)
    assert_intact(cluster, job, steps=400)


def test_driver_570_is_known_beforehand_not_to_park_behind_the_filter(make_cluster):
    cluster = make_cluster(gpus=2, simgpu=["--driver-version", "570.86"])
    cluster.require("device_filter")
    job = running_burn(cluster, steps=100000)
    assert "a driver before 580" in cluster.suspend(job, expect=2).stderr
    assert not cluster.record().select("checkpoint")


@pytest.mark.parametrize("lack", ["device-filter", "store"])
def test_a_job_that_cannot_safely_move_waits_for_its_own_gpu(make_cluster, lack):
    cluster = make_cluster(gpus=2, agent=["--without", lack])
    occupant = occupy(cluster)
    job = running_burn(cluster, *PROTECTED, steps=400)
    cluster.suspend(job)
    occupant = displace(cluster, occupant)
    cluster.resume(job)
    cluster.wait(cluster.submit("--", "true"))
    assert cluster.state(job) == "parked"
    cluster.cancel(occupant)
    assert_intact(cluster, job, steps=400)
    assert len({work.gpu for work in cluster.record().work(job=job)}) == 1


def test_a_job_on_two_gpus_moves_by_one(make_cluster):
    cluster = make_cluster(gpus=3)
    cluster.require("store", "move")
    occupant = occupy(cluster)
    job = running_burn(cluster, "-G", 2, *PROTECTED, steps=400, more=["--device", "all"])
    cluster.suspend(job, "stored")
    displace(cluster, occupant)
    cluster.resume(job)
    assert_intact(cluster, job, steps=400)
    assert len({work.gpu for work in cluster.record().work(job=job)}) == 3


KEEPS_FILES = """
ln -s a "$TMPDIR/link"; exec 5>"$TMPDIR/open" 6>"$TMPDIR/deleted"; rm "$TMPDIR/deleted"
echo kept >"$TMPDIR/a"; echo shared >/dev/shm/b; exec 7>>appended 8<data
echo ready; while [ ! -e go ]; do sleep 0.05; done
cat "$TMPDIR/a" /dev/shm/b - <&8; id -u; echo more >&7; exit 3
"""


@pytest.mark.parametrize("user", [None, USER])
def test_a_jobs_files_ids_and_exit_code_survive_a_store(cluster, user):
    cluster.require("store")
    (cluster.work / "data").write_text("data\n")
    job = cluster.submit("--", "sh", "-c", KEEPS_FILES, user=user)
    cluster.wait_for_log(job, "ready")
    for _ in range(2):
        cluster.suspend(job, "stored")
        cluster.resume(job)
        cluster.wait_for(job, "running")
    (cluster.work / "go").touch()
    cluster.wait(job, expect=3)
    assert cluster.log(job).split() == ["ready", "kept", "shared", "data", str(user or 0)]
    assert (cluster.work / "appended").read_text() == "more\n"
    assert not Path("/dev/shm/b").exists()


def test_a_file_that_changed_is_named_and_the_job_waits_for_its_owner(cluster):
    cluster.require("store")
    data = cluster.work / "data"
    data.write_text("data\n")
    job = cluster.submit("--", "sh", "-c", KEEPS_FILES)
    cluster.wait_for_log(job, "ready")
    cluster.suspend(job, "stored")
    data.write_text("longer data\n")
    cluster.resume(job)
    view = cluster.wait_for(job, lambda view: view["held"])
    assert view["state"] == "stored"
    assert f"{data} was 5 bytes long" in view["reason"]

    data.write_text("data\n")
    (cluster.work / "go").touch()
    cluster.resume(job)
    cluster.wait(job, expect=3)


def test_a_log_that_was_removed_meanwhile_is_made_again(cluster):
    cluster.require("store")
    job = running_burn(cluster, steps=400)
    cluster.suspend(job, "stored")
    before = cluster.steps(job)
    Path(cluster.show(job)["output"]).unlink()
    cluster.resume(job)
    assert cluster.digest(job) == cluster.programs.reference_digest(steps=400)
    assert before + cluster.steps(job) == list(range(1, 401))


def test_parked_jobs_are_stored_to_make_room_for_another_park(make_cluster):
    cluster = make_cluster(agent=["--min-free-memory", "17KiB"])
    cluster.require("store")
    early = running_burn(cluster, steps=500, seed=1)
    cluster.suspend(early)
    late = running_burn(cluster, steps=100000, seed=2)
    settings = cluster.dir / "settings"
    settings.write_text(settings.read_text().replace("17KiB", "1024T"))
    cluster.restart("host0")
    assert "host memory" in cluster.suspend(late, expect=2).stderr
    cluster.wait_for(early, "stored")
    cluster.cancel(late)
    cluster.resume(early)
    assert cluster.wait_for(early, lambda view: "host memory" in view["reason"])["state"] == "stored"
    settings.write_text(settings.read_text().replace("1024T", "17KiB"))
    cluster.restart("host0")
    assert_intact(cluster, early, steps=500, seed=1)


TWO_MOUNTS = "for d in first second; do mkdir $d; mount -t ramfs none $d; done; chmod 777 *"


@pytest.fixture
def own_mounts(make_cluster):
    """A cluster whose host has the mounts `first` and `second`, in a namespace that ends with it."""
    require_root()
    cluster = make_cluster(start=False)
    cluster.start_with_own_mounts(script=TWO_MOUNTS)
    cluster.require("store")
    return cluster


@pytest.mark.parametrize("verb", ["dump", "restore"])
def test_a_mount_that_goes_during_the_agents_trial_does_not_turn_storing_off(make_cluster, verb):
    make_cluster().require("store")
    cluster = make_cluster(start=False)
    first = cluster.work / "first"
    drop = f"if [ -e {first} ] && [ $1 = {verb} ]; then umount {first} && rmdir {first}; fi"
    cluster.start_with_own_mounts(f"--agent-option=--criu={wrap_criu(cluster, drop)}", script=TWO_MOUNTS)
    assert cluster.host()["abilities"]["store"]
    assert not first.exists()


def test_an_unused_mount_that_the_host_has_dropped_does_not_stop_a_store(own_mounts):
    cluster = own_mounts
    job = running_burn(cluster, steps=300)
    cluster.in_own_mounts("umount", cluster.work / "first")
    cluster.suspend(job, "stored")
    (cluster.work / "first").rmdir()
    cluster.resume(job)
    assert_intact(cluster, job, steps=300)


def test_a_mount_that_goes_while_a_job_is_stored_is_named(own_mounts):
    cluster = own_mounts
    job = running_burn(cluster, steps=300)
    cluster.suspend(job, "stored")
    cluster.in_own_mounts("umount", cluster.work / "second")
    (cluster.work / "second").rmdir()
    cluster.resume(job)
    assert f"a mount at {cluster.work}/second" in cluster.wait_for(job, lambda view: view["held"])["reason"]
    (cluster.work / "second").mkdir()
    cluster.resume(job)
    assert_intact(cluster, job, steps=300)


def interrupt_twice(cluster, job, lines):
    """Parks the job once it has printed some lines, and later stores it, each time with a move."""
    occupant = occupy(cluster)
    for rung in ("parked", "stored", "stored"):
        cluster.wait_for_progress(job, lines)
        cluster.suspend(job, rung)
        assert bool(cluster.job_processes(job)) == (rung == "parked")
        occupant = displace(cluster, occupant)
        cluster.resume(job)
    # The programs hold back their last step until now, so that they cannot end too soon.
    (cluster.work / "finish").touch()


@pytest.mark.heavy
@pytest.mark.parametrize("program", ["cuda_bindings_client.py", "torch_training.py"])
def test_programs_written_by_others_come_through_bit_for_bit(two_gpus, heavy_python, program):
    cluster = two_gpus
    command = [heavy_python, JOBS / program, cluster.work / "finish"]
    job = cluster.submit(*PROTECTED, "--", *command)
    interrupt_twice(cluster, job, lines=3)
    digest = cluster.digest(job)
    assert endings(cluster.show(job)) == ["park", "store", "store", "exit"]
    assert bool(cluster.record().select("checkpoint", job=job, call="restore")) == ("cuda" in program)

    undisturbed = cluster.submit(*PROTECTED, "--", *command)
    assert cluster.digest(undisturbed) == digest
    assert cluster.log(undisturbed) == cluster.log(job)


OBSTACLES = {
    "io_uring": "import ctypes as c; assert c.CDLL(None).syscall(425, 1, c.create_string_buffer(256)) >= 0",
    "deleted file": "os.mkdir('d'); f = open('d/f', 'w'); os.unlink('d/f')",
    "has a socket at": "os.mkdir('d'); s = socket.socket(socket.AF_UNIX); s.bind(os.path.abspath('d/s'))",
}


def submit_python(cluster, statements):
    cluster.require("store")
    program = f"import os, socket, time; {statements}; time.sleep(3600)"
    return cluster.submit("--", sys.executable, "-c", program, user=USER)


def assert_stops_a_store(cluster, job, obstacle):
    cluster.wait_for(job, lambda view: obstacle in str(view["obstacles"]))
    refusal = cluster.suspend(job, "stored", expect=2).stderr
    assert obstacle in refusal
    assert "stays parked on host0" in refusal


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_what_stops_a_store_is_shown_beforehand(cluster, obstacle):
    assert_stops_a_store(cluster, submit_python(cluster, OBSTACLES[obstacle]), obstacle)


def test_a_unix_connection_to_the_outside_is_shown_beforehand(cluster):
    path = cluster.work / "outside"
    with socket.socket(socket.AF_UNIX) as outside:
        outside.settimeout(PATIENCE)
        outside.bind(str(path))
        path.chmod(0o777)
        outside.listen()
        job = submit_python(cluster, "s = socket.socket(socket.AF_UNIX); s.connect('outside')")
        with outside.accept()[0]:
            assert_stops_a_store(cluster, job, "Unix connection")


def test_a_nested_pid_namespace_is_shown_beforehand(cluster):
    cluster.require("store")
    job = cluster.submit("--", "unshare", "--pid", "--fork", "sleep", 3600)
    cluster.wait_for(job, lambda view: "nested PID namespace" in str(view["obstacles"]))
    assert "nested PID namespace" in cluster.gpurota("show", job).stdout
