"""What an image relies on outside itself: connections, ports, libraries, and files that the job writes."""

import importlib.util
import os
import re
import shutil
import signal
import socket
import sys
import threading
from glob import glob
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from harness.images import wait_until_shared
from harness.programs import steps_in
from harness.support import USER, read_proc, require, require_root, wait_until

HERE = Path(__file__).parent


def connected(cluster, *arguments, user=USER):
    cluster.require("store")
    program = shutil.copy(HERE / "jobs/connected.py", cluster.root)
    return cluster.submit("--", sys.executable, program, *arguments, user=user)


def store_and_resume(cluster, job):
    cluster.suspend(job, "stored")
    cluster.resume(job)
    view = cluster.wait_for(job, "running", lambda view: view["held"])
    assert not view["held"], view["reason"]


def refusal(cluster, job):
    cluster.resume(job)
    view = cluster.wait_for(job, lambda view: view["held"])
    assert view["state"] == "stored"
    return view["reason"]


def port_of(cluster, job):
    return int(re.search(r"port (\d+)", cluster.log(job))[1])


def finish(cluster, job):
    (cluster.work / "go").touch()
    cluster.wait(job)


@pytest.fixture
def outside_server():
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.server.seen.add(int(self.path[1:]))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen = set()
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def test_an_outside_connection_comes_back_closed_and_an_inner_one_whole(cluster, outside_server):
    job = connected(cluster, "logger", outside_server.server_port)
    for _ in range(2):
        cluster.wait_for_progress(job, 2)
        store_and_resume(cluster, job)
    cluster.wait_for_progress(job, 2)
    finish(cluster, job)
    assert cluster.log(job).count("retrying") == 2
    assert cluster.steps(job) == sorted(outside_server.seen) == list(range(1, len(outside_server.seen) + 1))


STATES = [["full"], ["full", "::", "127.0.0.1"], ["closed"], ["unaccepted"]]


@pytest.mark.parametrize("state", STATES, ids=" ".join)
def test_data_in_flight_inside_a_job_survives_a_store(cluster, state):
    job = connected(cluster, *state)
    cluster.wait_for_log(job, "ready")
    for _ in range(2):
        store_and_resume(cluster, job)
    finish(cluster, job)


@pytest.mark.parametrize("state", ["full", "closed", "unaccepted"])
def test_a_job_that_runs_on_after_a_checkpoint_finds_its_connections_whole(cluster, state):
    job = connected(cluster, state)
    cluster.wait_for_log(job, "ready")
    cluster.gpurota("checkpoint", job)
    finish(cluster, job)


def test_a_checkpoint_closes_no_outside_connection_and_replaces_a_supervisor_from_before_an_upgrade(
    cluster, outside_server
):
    job = connected(cluster, "logger", outside_server.server_port)
    cluster.wait_for_progress(job, 2)
    lock = cluster.dir / f"host0/jobs/{job}/supervisor.lock"
    before = lock.read_text()
    program = cluster.programs.prefix / "bin/gpurota-supervisor"
    Path(shutil.copy(program, program.with_suffix(".new"))).replace(program)
    cluster.gpurota("checkpoint", job)
    assert lock.read_text() != before
    cluster.wait_for_progress(job, 2)
    finish(cluster, job)
    assert "retrying" not in cluster.log(job)


def test_a_job_goes_with_its_connections_to_a_host_that_fits_it(make_cluster):
    """host1 has another network, and in host0's the job's port is taken."""
    require_root()
    cluster = make_cluster(hosts=2)
    cluster.kill("host1")
    up = [cluster.programs.gpurota, "up", "--dir", cluster.dir, "--detach"]
    cluster.execute("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *up)
    cluster.gpurota("cordon", "host1")
    job = connected(cluster, "unaccepted")
    cluster.wait_for_log(job, "ready")
    cluster.suspend(job, "stored")
    wait_until_shared(cluster, job)
    cluster.gpurota("uncordon", "host1")
    with socket.create_server(("127.0.0.1", port_of(cluster, job))):
        cluster.resume(job)
        finish(cluster, job)
    assert [stint["host"] for stint in cluster.show(job)["stints"]] == ["host0", "host1"]


def test_a_port_that_is_taken_meanwhile_is_named(cluster):
    job = connected(cluster, "unaccepted")
    cluster.wait_for_log(job, "ready")
    port = port_of(cluster, job)
    cluster.suspend(job, "stored")
    with socket.create_server(("127.0.0.1", port)):
        assert f"TCP port {port} on 127.0.0.1, which another program has taken" in refusal(cluster, job)
    cluster.resume(job)
    finish(cluster, job)


@pytest.mark.parametrize("listen_on", ["0.0.0.0", "192.0.2.1"])
def test_connections_are_restored_in_a_network_that_lacks_their_address(make_cluster, listen_on):
    require_root()
    cluster = make_cluster(start=False)

    def up_in_new_network(address, *options):
        script = f'ip link set lo up && ip address add {address} dev lo && exec "$@"'
        up = [cluster.programs.gpurota, "up", "--dir", cluster.dir, "--detach", *options]
        cluster.execute("unshare", "--net", "sh", "-c", script, "sh", *up)

    up_in_new_network("192.0.2.1", "--simulated")
    job = connected(cluster, "full", listen_on, "192.0.2.1")
    cluster.wait_for_log(job, "ready")
    cluster.suspend(job, "stored")
    for daemon in ("host0", "leader"):
        cluster.kill(daemon)
    up_in_new_network("192.0.2.2")
    if listen_on != "0.0.0.0":
        assert "192.0.2.1, an address that this host does not have" in refusal(cluster, job)
        return
    cluster.resume(job)
    finish(cluster, job)


def test_a_library_is_known_by_its_content_and_not_by_its_inode_or_length(cluster):
    cluster.require("store")
    program = Path(shutil.copy("/bin/sh", cluster.work))
    original = program.read_bytes()
    job = cluster.submit("--", program, "-c", "echo ready; while [ ! -e go ]; do sleep 0.05; done")
    cluster.wait_for_log(job, "ready")
    cluster.suspend(job, "stored")

    def install(content):
        program.unlink()
        program.write_bytes(content)
        program.chmod(0o755)

    build_id = original.index(b"\x03\0\0\0GNU\0") + 8
    install(original[:build_id] + b"\xff" * 8 + original[build_id + 8 :])
    assert f"{program} is not the library that the job had loaded" in refusal(cluster, job)
    install(original)
    cluster.resume(job)
    finish(cluster, job)


WRITER = """
import os, time
with open("results", "w") as results:
    print("before", file=results, flush=True)
    print("ready", flush=True)
    while not os.path.exists("go"):
        time.sleep(0.02)
    print("after", file=results)
"""


@pytest.mark.parametrize("rewind", [True, False])
def test_a_file_that_has_grown_is_cut_back_only_if_its_owner_asked(cluster, rewind):
    cluster.require("store")
    options = ["--rewind-files"] if rewind else []
    job = cluster.submit(*options, "--", sys.executable, "-c", WRITER, user=USER)
    cluster.wait_for_log(job, "ready")
    cluster.suspend(job, "stored")
    results = cluster.work / "results"
    grown = "before\nwhat it wrote when it ran on\n"
    results.write_text(grown)
    if not rewind:
        assert f"{results} was 7 bytes long" in refusal(cluster, job)
        assert results.read_text() == grown
        return
    cluster.resume(job)
    finish(cluster, job)
    kept = cluster.work / "results.before-rewind-1"
    assert (results.read_text(), kept.read_text(), kept.stat().st_uid) == ("before\nafter\n", grown, USER)
    assert str(kept) in cluster.log(job)


COUNTER = """
import os, time
with open("results", "w") as results:
    step = 0
    while not os.path.exists("go"):
        step += 1
        print("step", step, file=results, flush=True)
        print("step", step, flush=True)
        time.sleep(0.02)
"""


def test_a_checkpoint_names_a_file_opened_for_writing_and_the_job_goes_on_from_it(cluster):
    cluster.require("store")
    job = cluster.submit("--rewind-files", "--", sys.executable, "-c", COUNTER, user=USER)
    cluster.wait_for_progress(job, 2)
    cluster.gpurota("checkpoint", job)
    results = cluster.work / "results"
    assert f"{results} open for writing" in cluster.gpurota("show", job).stdout
    cluster.wait_for_progress(job, 5)
    init = next(pid for pid, line in cluster.job_processes(job).items() if "/init " in line)
    os.kill(init, signal.SIGKILL)
    cluster.wait_for_log(job, "was cut back")
    cluster.wait_for_progress(job, 2)
    finish(cluster, job)
    for file in results, cluster.work / "results.before-rewind-1":
        steps = steps_in(file.read_text())
        assert steps and steps == list(range(1, len(steps) + 1))


@pytest.fixture
def squashed(make_cluster):
    """A cluster whose host has a root-squashed `share` that belongs to USER. Its files are in `served`."""
    require_root()
    require(importlib.util.find_spec("fusepy") and os.access("/dev/fuse", os.W_OK), "there is no FUSE")
    cluster = make_cluster(start=False)
    cluster.share, cluster.served = cluster.root / "share", cluster.root / "served"
    cluster.share.mkdir()
    cluster.served.mkdir(mode=0o700)
    os.chown(cluster.served, USER, USER)
    serve = [sys.executable, HERE / "harness/squashed_share.py", cluster.served, cluster.share]
    server = cluster.spawn("unshare", "--mount", *serve)
    wait_until(lambda: str(cluster.share) in Path(f"/proc/{server.pid}/mounts").read_text(), "the share")
    inside = ["nsenter", "--mount", "--target", server.pid]
    cluster.execute(*inside, cluster.programs.gpurota, "up", "--dir", cluster.dir, "--simulated", "--detach")
    cluster.require("store")
    assert "Permission denied" in cluster.execute(*inside, "ls", cluster.share, expect=2).stderr

    def submit(*command, options=()):
        as_user = ["setpriv", "--reuid", USER, "--regid", USER, "--clear-groups", "env", "-C", cluster.share]
        submit = [cluster.programs.gpurota, "submit", "--parsable", *options, "--", *command]
        return cluster.execute(*inside, *as_user, *submit).stdout.strip()

    cluster.submit, cluster.server = submit, server
    return cluster


PRIVATE_FILES = """
import mmap, os, sys, time
os.umask(0o077)
with open("weights", "w") as file:
    file.write("mapped read")
reader = open("weights", "rb", buffering=0)
mapped = mmap.mmap(reader.fileno(), 0, mmap.MAP_PRIVATE)
reader.seek(7)
results = open("results", "wb", buffering=0)
results.write(b"before ")
open(sys.argv[1] + "/ready", "w")
while not os.path.exists(sys.argv[1] + "/go"):
    time.sleep(0.02)
results.write(mapped[:7] + reader.read())
print("logged")
"""


def test_files_that_root_may_not_open_survive_a_store(squashed):
    cluster = squashed
    job = cluster.submit(sys.executable, "-I", "-c", PRIVATE_FILES, cluster.work)
    cluster.wait_for(job, lambda _: (cluster.work / "ready").exists())
    for _ in range(2):
        store_and_resume(cluster, job)
    finish(cluster, job)
    assert (cluster.served / "results").read_text() == "before mapped read"
    assert (cluster.served / f"gpurota-{job}.out").read_text() == "logged\n"


def test_a_program_that_root_may_not_run_is_named(squashed):
    cluster = squashed
    program = Path(shutil.copy("/bin/sh", cluster.served))
    os.chown(program, USER, USER)
    program.chmod(0o700)
    job = cluster.submit("./sh", "-c", f"touch {cluster.work}/ready; sleep 3600; true")
    cluster.wait_for(job, lambda _: (cluster.work / "ready").exists())
    assert f"runs {cluster.share}/sh, which root may not" in cluster.suspend(job, "stored", expect=2).stderr
    program.chmod(0o701)
    store_and_resume(cluster, job)


@pytest.mark.parametrize("used", ["program", "library"])
def test_a_checkpoint_that_is_stuck_on_a_file_server_does_not_hold_up_a_cancel(squashed, used):
    """The agent itself looks at the program, and the supervisor at a library."""
    cluster = squashed
    shutil.copy("/bin/sleep", cluster.served)
    shutil.copy(next(Path("/usr/lib").glob("*/libm.so.6")), cluster.served / "library.so")
    cluster.served.chmod(0o755)
    command = ["./sleep"] if used == "program" else ["env", "LD_PRELOAD=./library.so", "sleep"]
    job = cluster.submit(*command, 3600, options=["--grace", "1s", "-o", cluster.work / "log"])

    def waits_in(function, pids):
        # Unlike Path.glob, this passes over a process that ends meanwhile.
        threads = (Path(thread).name for pid in pids for thread in glob(f"/proc/{pid}/task/*"))
        return any(function in "".join(read_proc(thread, "wchan")) for thread in threads)

    wait_until(lambda: waits_in("nanosleep", cluster.job_processes(job)), "the job to sleep")
    cluster.server.send_signal(signal.SIGSTOP)
    try:
        client = cluster.start_gpurota("checkpoint", job)
        wait_until(lambda: waits_in("request_wait_answer", cluster.processes()), "a call of the server")
        cluster.cancel(job)
        assert cluster.state(job) == "cancelled"
        assert "STEP_DUMP is stuck" in cluster.daemon_log("host0")
        cluster.finish(client, expect=2)
        wait_until(lambda: not list(cluster.dir.glob("host0/jobs/*")), "the end of its record")
    finally:
        cluster.server.send_signal(signal.SIGCONT)
    cluster.wait(cluster.submit("true"))
