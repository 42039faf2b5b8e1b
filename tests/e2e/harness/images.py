"""Looking at a cluster's images, and harming them."""

import fcntl
import os
import signal
import time
from contextlib import contextmanager
from pathlib import Path

from harness.judge import PROTECTED
from harness.support import PATIENCE, read_proc, require, wait_until


def local_image(cluster, job, number, host="host0"):
    return cluster.dir / f"{host}/jobs/{job}/images/{number}"


def shared_entries(cluster, job):
    return sorted(cluster.dir.glob(f"shared-tier/*/{job}/*"))


def shared_image(cluster, job, number):
    (path,) = cluster.dir.glob(f"shared-tier/*/{job}/{number}")
    return path


def wait_until_shared(cluster, job):
    """Returns the job's newest image, once that is in the shared tier."""
    return cluster.wait_for(job, lambda view: view["images"] and view["images"][0]["shared"])["images"][0]


def flip_a_bit(path):
    with path.open("r+b") as file:
        middle = path.stat().st_size // 2
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, middle)[0] ^ 4]), middle)


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def harm(image, how):
    """Applies `how` to the largest file that no other image has."""
    how(max((p for p in image.iterdir() if p.stat().st_nlink == 1), key=lambda p: p.stat().st_size))


def block_host(cluster, host):
    """A protected job takes the host's only GPU."""
    job = cluster.submit(*PROTECTED, "-w", host, "--", "sleep", 3600)
    cluster.wait_for(job, "running")
    return job


def assert_redone(cluster, job, steps, **burn):
    """The burn ends with the right digest, having gone back to an earlier step but not to the start."""
    assert cluster.digest(job) == cluster.programs.reference_digest(steps=steps, **burn)
    done = cluster.steps(job)
    assert sorted(set(done)) == list(range(1, steps + 1))
    assert len(done) > steps
    assert done.count(1) == 1


def restart_with_mount(cluster, path, mount):
    """Starts host0's agent again, with a file system at `path` that only it sees, and returns the way there.

    `mount` is a shell command that lacks its last word.
    """
    require(os.geteuid() == 0, "only root can mount")
    cluster.kill("host0")
    script = f'cp -a "$0" "$0.old" && {mount} "$0" && cp -a "$0.old/." "$0" && exec "$@"'
    up = [cluster.programs.gpurota, "up", "--dir", cluster.dir, "--detach"]
    cluster.execute("unshare", "--mount", "sh", "-c", script, path, *up)
    return Path(f"/proc/{cluster.pid('host0')}/root{path}")


def restart_with_small_disk(cluster, path, size):
    return restart_with_mount(cluster, path, f"mount -t tmpfs -o size={size} none")


def restart_with_loop_share(cluster, backing):
    """The share is a file system of 256 MiB, on a device whose writes fail once it holds `backing`."""
    require(os.access("/dev/loop-control", os.W_OK), "there are no loop devices")
    under = cluster.root / "under"
    under.mkdir()
    mount = (
        f"mount -t tmpfs -o size={backing} none {under} && "
        f"mkfs.ext4 -qF -O ^has_journal {under}/disk 256M && mount -o loop {under}/disk"
    )
    return restart_with_mount(cluster, cluster.dir / "shared-tier", mount)


@contextmanager
def nearly_full(disk, left=1 << 20):
    filler = disk / "filler"
    free = os.statvfs(disk)
    with filler.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, free.f_bavail * free.f_frsize - left)
    try:
        yield
    finally:
        filler.unlink()


def stop_on_change(pid, directory, events):
    """The kernel stops the process at each of these dnotify events, until the result is closed."""
    watch = os.open(directory, os.O_RDONLY)
    fcntl.fcntl(watch, fcntl.F_SETOWN, pid)
    fcntl.fcntl(watch, fcntl.F_SETSIG, signal.SIGSTOP)
    fcntl.fcntl(watch, fcntl.F_NOTIFY, events | fcntl.DN_MULTISHOT)
    return watch


def is_wholly_stopped(pid):
    threads = os.listdir(f"/proc/{pid}/task")
    return all("(stopped)" in "".join(read_proc(pid, f"task/{thread}/status")) for thread in threads)


def kill_agent_on_making(cluster, host, top, pattern, *command):
    """Runs a gpurota command, and restarts the agent once it has made `top`/`pattern`. Returns the command.

    The kernel stops the agent whenever it makes anything there, so the moment cannot slip by unseen.
    """
    agent = cluster.pid(host)
    top.mkdir(mode=0o700, exist_ok=True)
    watches = {}

    def watch_new_directories():
        for directory in set(top.glob("**/")) - set(watches):
            watches[directory] = stop_on_change(agent, directory, fcntl.DN_CREATE)

    def has_made_it():
        # A thread that still ran could make a directory that is never watched.
        if not is_wholly_stopped(agent):
            return False
        if any(top.glob(pattern)):
            return True
        watch_new_directories()
        os.kill(agent, signal.SIGCONT)
        return False

    try:
        watch_new_directories()
        client = cluster.start_gpurota(*command)
        wait_until(has_made_it, f"{host} to make {top}/{pattern}")
        cluster.restart(host)
    finally:
        for watch in watches.values():
            os.close(watch)
    return client


def kill_agent_in_step(cluster, messages, job, step, *command):
    """Runs a gpurota command, and restarts host0's agent once the job is in that step. Returns the command.

    The kernel stops the agent whenever it replaces the job's record, so not even a short step can slip by.
    """
    agent = cluster.pid("host0")
    directory = cluster.dir / f"host0/jobs/{job}"
    wanted = getattr(messages, f"STEP_{step}")
    deadline = time.monotonic() + PATIENCE
    watch = stop_on_change(agent, directory, fcntl.DN_RENAME)
    try:
        client = cluster.start_gpurota(*command)
        reached = False
        while not reached:
            assert time.monotonic() < deadline, f"job {job} did not come to {step}"
            if "(stopped)" in read_proc(agent, "status")[0]:
                reached = messages.JobRecord.FromString((directory / "record").read_bytes()).step == wanted
                os.kill(agent, signal.SIGCONT)
            # After the last stop, this lets the step get under way.
            time.sleep(0.0005 if reached else 0.005)
        cluster.restart("host0")
    finally:
        os.close(watch)
    return client


@contextmanager
def holding_up_readers(path):
    """By a lease, for as long as the kernel allows: 45 s. Gives a function that says if one waits."""
    with path.open("rb") as file:
        # The kernel tells of a reader with SIGIO, which would end this process. This one is ignored.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK
