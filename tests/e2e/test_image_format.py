"""The streaming store, with the real CRIU at the other end."""

import fcntl
import os
import shutil
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from harness.judge import (
    STEPS,
    assert_intact,
    endings,
    helpers,
    lasting_burn,
    let_finish,
    running_burn,
    wrap_criu,
)
from harness.support import read_proc, require, require_root, wait_until

JOBS = Path(__file__).parent / "jobs"
MIB = 1 << 20


def images_of(cluster, job):
    return cluster.dir / f"host0/jobs/{job}/images"


def latest_image(cluster, job):
    return max(images_of(cluster, job).iterdir(), key=lambda image: int(image.name))


def packs_of(image):
    return {pack.name: pack.stat().st_size for pack in image.glob("*.pack")}


@contextmanager
def mounted(cluster, place, *arguments):
    """Gives the way to `place` as the cluster sees it."""
    place.mkdir(exist_ok=True)
    mount = cluster.in_own_mounts("mount", *arguments, place, expect=None)
    require(mount.returncode == 0, "cannot mount here")
    try:
        yield Path(f"/proc/{cluster.pid('host0')}/root{place}")
    finally:
        cluster.in_own_mounts("umount", "--lazy", place)


@contextmanager
def full_disk(cluster, place):
    with mounted(cluster, place, "-t", "tmpfs", "-o", "size=2M,mode=700", "small") as seen:
        yield seen, "No space left on device"


@contextmanager
def failing_disk(cluster, place):
    """The file system has room, but the device under it fails writes past its first few megabytes."""
    require(shutil.which("mkfs.ext4"), "mkfs.ext4 is missing: install e2fsprogs")
    scratch = cluster.root / "scratch"
    with mounted(cluster, scratch, "-t", "tmpfs", "-o", "size=4M", "small"):
        cluster.in_own_mounts(
            shutil.which("mkfs.ext4"), "-qF", "-O", "^has_journal", scratch / "disk", "256M"
        )
        with mounted(cluster, place, "-o", "loop", scratch / "disk") as seen:
            (seen / "lost+found").rmdir()
            yield seen, "cannot write"


def test_every_kind_of_memory_survives_and_frozen_pages_are_written_once(cluster):
    cluster.require("store")
    job = cluster.submit("--", sys.executable, JOBS / "varied_memory.py")
    wait_until(lambda: cluster.log(job).count("ready") == 2, "both processes")
    cluster.suspend(job, "stored")
    first = packs_of(latest_image(cluster, job))
    cluster.resume(job)
    (cluster.work / "grow").touch()
    wait_until(lambda: cluster.log(job).count("grown") == 2, "both processes")
    cluster.suspend(job, "stored")
    second = packs_of(latest_image(cluster, job))
    assert sum(second.values()) > 48 * MIB
    assert sum(size for name, size in second.items() if name not in first) < 20 * MIB
    (cluster.work / "finish").touch()
    cluster.resume(job)
    assert endings(cluster.wait(job)) == ["store", "store", "exit"]


@pytest.mark.parametrize("disk", [full_disk, failing_disk])
def test_a_dump_that_the_disk_fails_leaves_the_job_parked_and_resumable(make_cluster, disk):
    require_root("only root can mount")
    cluster = make_cluster(start=False)
    cluster.start_with_own_mounts()
    cluster.require("store")
    job = running_burn(cluster, steps=300, step_ms=40)
    with disk(cluster, images_of(cluster, job)) as (images, complaint):
        refusal = cluster.suspend(job, "stored", expect=2).stderr
        assert not list(images.iterdir())
    assert complaint in refusal
    assert "it stays parked on host0" in refusal
    assert cluster.state(job) == "parked"
    cluster.resume(job)
    cluster.wait_for_progress(job)
    cluster.suspend(job, "stored")
    cluster.resume(job)
    assert_intact(cluster, job, steps=300)
    assert endings(cluster.show(job)) == ["park", "store", "exit"]


def test_a_dump_shows_its_progress_and_survives_the_death_of_its_supervisor(make_cluster, messages):
    """CRIU is held up where it runs tar, once the job's memory has gone out."""
    cluster = make_cluster(start=False)
    hold, held, tar = (cluster.root / name for name in ("hold", "held", "tar"))
    tar.write_text(f'#!/bin/sh\nwhile [ -e {hold} ]; do touch {held}; sleep .02; done\nexec /bin/tar "$@"\n')
    tar.chmod(0o755)
    cluster.start(agent=["--criu", wrap_criu(cluster, f"PATH={cluster.root}:$PATH")])
    cluster.require("store")
    job = running_burn(cluster, steps=200, step_ms=30)
    (supervisor,) = helpers(cluster, "gpurota-supervisor")
    hold.touch()
    storing = cluster.start_gpurota("suspend", job, "--to", "stored")
    wait_until(held.exists, "tar")
    progress = cluster.dir / f"host0/jobs/{job}/criu/progress"
    wait_until(lambda: messages.Progress.FromString(progress.read_bytes()).done_bytes > 15 * MIB, "progress")
    os.kill(supervisor, signal.SIGKILL)
    hold.unlink()
    cluster.finish(storing)
    assert not progress.exists()
    cluster.resume(job)
    assert_intact(cluster, job, steps=200)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) * 2 // 3] ^= 4
    path.write_bytes(content)


@pytest.mark.parametrize("victim", ["*.pack", "index"])
def test_a_job_never_runs_from_an_image_that_is_damaged_as_criu_starts(make_cluster, victim):
    """So late that no earlier check can have caught it."""
    cluster = make_cluster(start=False)
    spoilt = cluster.root / "spoilt"
    before = f'if [ "$1" = restore ] && [ -e {spoilt} ]; then cat {spoilt}/bytes 1<>{spoilt}/file; fi'
    cluster.start(agent=["--criu", wrap_criu(cluster, before)])
    cluster.require("store")
    script = "[ $GPUROTA_RESTART_COUNT = 0 ] || exit 0; echo up; until [ -e go ]; do sleep .1; done; echo on"
    job = cluster.submit("--", "sh", "-c", script)
    cluster.wait_for_log(job, "up")
    cluster.suspend(job, "stored")
    file = max(latest_image(cluster, job).glob(victim), key=lambda path: path.stat().st_size)
    spoilt.mkdir()
    (spoilt / "file").symlink_to(file)
    flip_a_bit(Path(shutil.copy(file, spoilt / "bytes")))
    (cluster.work / "go").touch()
    cluster.resume(job)
    wait_until(lambda: "is damaged" in f"{cluster.show(job)} {cluster.daemon_log('host0')}", "the verdict")
    assert "on" not in cluster.log(job).splitlines()


def test_criu_leaves_a_process_alone_until_its_pages_have_been_read(make_cluster):
    """Its next act is to write into one of those pages, which the pipe holds only by reference."""
    cluster = make_cluster(start=False)
    armed, pids = cluster.root / "armed", cluster.root / "pids"
    stall = f"if rm {armed} 2>/dev/null; then kill -STOP $PPID; echo $PPID >{pids}; fi"
    cluster.start(agent=["--criu", wrap_criu(cluster, stall)])
    cluster.require("store")
    job = lasting_burn(cluster)
    (init,) = helpers(cluster, "/init")
    armed.touch()
    client = cluster.start_gpurota("suspend", job, "--to", "stored")
    supervisor = int(wait_until(lambda: pids.exists() and pids.read_text(), "the dump"))

    def waits_for_its_reader():
        splice, ppoll = "275", "271"
        for pid in helpers(cluster, "criu"):
            call, *arguments = "".join(read_proc(pid, "syscall")).split() or [None]
            if call == ppoll:
                return True
            if call == splice:
                # A pipe that is full would hold it back too.
                with suppress(OSError), open(f"/proc/{pid}/fd/{int(arguments[2], 16)}", "wb") as pipe:
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, MIB)
        return False

    try:
        wait_until(waits_for_its_reader, "CRIU to wait")
        assert "CRIUMFD" in read_proc(init, "maps")[0]
    finally:
        os.kill(supervisor, signal.SIGCONT)
    cluster.finish(client)
    let_finish(cluster)
    cluster.resume(job)
    assert_intact(cluster, job, steps=STEPS)


def test_an_image_of_the_first_release_still_restores(make_cluster, messages):
    """CRIU dumps the frozen job twice: first into a plain directory, as that release had it do."""
    cluster = make_cluster(start=False)
    plain = cluster.root / "plain"
    plain.mkdir()
    before = f"""
        if [[ "$*" = dump*/jobs/*--stream* && ! -e {plain}/inventory.img ]]; then
            for word; do [ "$word" = --stream ] || words+=("$word"); done
            "$0" "${{words[@]}}" --images-dir {plain} || exit
        fi
    """
    cluster.start(agent=["--criu", wrap_criu(cluster, before)])
    cluster.require("store")
    job = lasting_burn(cluster)
    cluster.suspend(job, "stored")
    image = latest_image(cluster, job)
    catalog = messages.ImageCatalog.FromString((image / "manifest").read_bytes())
    manifest = messages.ImageManifest.FromString(catalog.manifest)
    for field, _ in manifest.ListFields():
        if field.number > manifest.MOUNTS_FIELD_NUMBER:
            manifest.ClearField(field.name)
    manifest.version = 1
    (plain / "manifest").write_bytes(manifest.SerializeToString())
    shutil.rmtree(image)
    shutil.copytree(plain, image)

    goal = min(len(cluster.steps(job)) + 2, STEPS)
    cluster.resume(job)
    cluster.wait_for(job, lambda view: view["state"] == "running" and len(cluster.steps(job)) >= goal)
    cluster.suspend(job, "stored")
    assert packs_of(latest_image(cluster, job))
    let_finish(cluster)
    cluster.resume(job)
    assert_intact(cluster, job, steps=STEPS)
    assert endings(cluster.show(job)) == ["store", "store", "exit"]
