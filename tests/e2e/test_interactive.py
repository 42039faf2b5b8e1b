"""Interactive jobs give their GPUs back and keep their state. GPU use is judged by the driver's record."""

import signal
import socket
from subprocess import PIPE

import pytest
from harness.judge import PROTECTED, occupy
from harness.support import ROOT, ordinary_user, require, wait_until
from harness.terminal import PYTHON, Terminal, provide_cuda_by_hand

IDLE = "--idle 100ms"


def python_prompt(cluster, options=IDLE, user=None):
    cluster.require("park")
    provide_cuda_by_hand(cluster)
    terminal = Terminal(cluster, user)
    job = terminal.open_job(f"gpurota shell {options}")
    terminal.start_python()
    return terminal, job


def wait_for_idle(cluster, job):
    return cluster.wait_for(job, lambda view: view["state"] == "parked" and view["idle"])


def wait_for_demand(cluster, job):
    return cluster.wait_for(job, lambda view: view["state"] == "parked" and not view["idle"])


def is_off_the_gpu(cluster, job, host="host0"):
    calls = [entry.call for entry in cluster.record(host).select("checkpoint", job=job)]
    return calls[-1:] == ["checkpoint"]


@pytest.mark.parametrize("privileged", [True, False])
def test_an_idle_prompt_is_parked_uncharged_and_its_next_call_waits_for_a_gpu(make_cluster, privileged):
    cluster = make_cluster(user=None if privileged else ordinary_user())
    terminal, job = python_prompt(cluster)
    view = wait_for_idle(cluster, job)
    assert view["stints"][-1]["reason"].startswith("it used no GPU for")
    assert is_off_the_gpu(cluster, job)
    terminal.expect("is parked and not charged")
    assert cluster.json("why", job)["stage"] == "idle"
    assert "idle" in cluster.gpurota("queue").stdout
    assert cluster.json("share")["items"][0]["allocated_gpus"] == 0

    other = occupy(cluster)
    assert terminal.python("x + 1") == "42"
    work = len(cluster.record().work(job=job))
    answer = terminal.begin("t.check()")
    terminal.expect("is waiting for a GPU")
    assert wait_for_demand(cluster, job)["held_s"] == view["held_s"]
    assert is_off_the_gpu(cluster, job)
    assert len(cluster.record().work(job=job)) == work
    cluster.cancel(other)
    assert answer() == "intact"
    terminal.expect(f"job {job} is running on host0")

    cluster.cancel(job)
    ended = next(item for item in cluster.json("history")["items"] if item["id"] == job)
    stints = cluster.show(job)["stints"]
    assert ended["charged_gpu_seconds"] == pytest.approx(sum(s["held_s"] for s in stints), abs=0.05)


def test_any_call_wakes_it_and_so_does_resume(cluster):
    terminal, job = python_prompt(cluster)
    newcomer = f"os.system('{PYTHON} -c \"import cuda_by_hand as c; c.start()\"')"
    for expression, value in [
        ("call('cuCtxSynchronize')", "None"),
        ("call('cuDeviceGetCount', byref(c_uint64()))", "None"),
        ("allocate().value > 0", "True"),
        (newcomer, "0"),
    ]:
        stints = len(wait_for_idle(cluster, job)["stints"])
        assert terminal.python(expression) == value
        cluster.wait_for(job, lambda view, stints=stints: len(view["stints"]) > stints)
    stints = len(wait_for_idle(cluster, job)["stints"])
    cluster.resume(job)
    cluster.wait_for(job, lambda view: len(view["stints"]) > stints)
    wait_for_idle(cluster, job)


def test_neither_a_long_kernel_nor_a_run_of_launches_is_idleness(cluster):
    terminal, job = python_prompt(cluster)
    terminal.enter("import time; spin = spinner(); spin(3.5); time.sleep(3.5)")
    assert terminal.python("len([(spin(0.000001), time.sleep(0.05)) for _ in range(60)])") == "60"
    stints = wait_for_idle(cluster, job)["stints"]
    kernels = cluster.record().work(job=job, name="gpurota_spin")
    assert len(kernels) == 61
    assert stints[-1]["acquired"] < kernels[0].start < kernels[-1].end < stints[-1]["stopped"]


def test_a_preempted_prompt_lives_on_and_asks_for_its_gpu_only_at_its_next_call(cluster):
    terminal, job = python_prompt(cluster, "--idle 0 --min-runtime 0")
    assert terminal.python("__import__('time').sleep(1)") == "None"
    other = cluster.burn(*PROTECTED, steps=100000)
    assert "preempted" in wait_for_idle(cluster, job)["stints"][0]["reason"]
    assert terminal.python("x + 1") == "42"
    cluster.wait_for_progress(other)
    answer = terminal.begin("t.check()")
    wait_for_demand(cluster, job)
    cluster.cancel(other)
    assert answer() == "intact"
    assert not cluster.record().overlaps()


def test_processes_come_and_go_while_it_is_parked_and_none_gets_a_gpu(cluster):
    cluster.require("device_filter", "store")
    terminal, job = python_prompt(cluster)
    (cluster.work / "child.py").write_text(
        "import sys; from cuda_by_hand import *\nt = Tensor(); print(flush=True); exec(input())\n"
    )
    terminal.enter("from subprocess import *; import sys")
    terminal.enter("kids = [Popen([sys.executable, 'child.py'], stdin=PIPE, stdout=PIPE) for _ in 'ab']")
    assert terminal.python("len([kid.stdout.readline() for kid in kids])") == "2"
    stints = len(wait_for_idle(cluster, job)["stints"])

    assert terminal.python("kids[0].communicate(b'exit(5)') and kids[0].returncode") == "5"
    terminal.enter("kids[1].stdin.write(b\"os.execlp('sleep', 'sleep', '3601')\\n\"); kids[1].stdin.flush()")
    wait_until(lambda: "sleep 3601" in cluster.job_processes(job).values(), "the exec")
    assert terminal.python("os.fork() > 0 or __import__('time').sleep(3600)") == "True"
    shimless = "import cuda_by_hand as c; exit(c.driver.cuInit(0))"
    assert terminal.python(f"os.system('LD_PRELOAD= {PYTHON} -c \"{shimless}\"') >> 8") == "100"
    assert len(cluster.show(job)["stints"]) == stints

    assert terminal.python("t.check()") == "intact"
    cluster.suspend(job, "stored")
    cluster.resume(job)
    assert terminal.python("t.check()") == "intact"


def test_with_no_device_filter_a_process_that_takes_a_gpu_meanwhile_is_killed(make_cluster):
    cluster = make_cluster(user=ordinary_user())
    terminal, job = python_prompt(cluster)
    wait_for_idle(cluster, job)
    terminal.enter("import subprocess, sys; code = 'from cuda_by_hand import *; Tensor(); input()'")
    shimless = "subprocess.call([sys.executable, '-c', code], env=os.environ | {'LD_PRELOAD': ''}, stdin=-1)"
    assert terminal.python(shimless) == str(-signal.SIGKILL)
    assert terminal.python("t.check()") == "intact"


def test_an_idle_prompt_lives_on_after_a_refused_store_and_a_restart_of_the_daemons(cluster):
    cluster.require("store")
    terminal, job = python_prompt(cluster)
    with socket.socket(socket.AF_UNIX) as outside:
        outside.bind(str(cluster.work / "outside"))
        outside.listen()
        terminal.enter("import socket; s = socket.socket(socket.AF_UNIX)")
        assert terminal.python("s.connect('outside')") == "None"
        wait_for_idle(cluster, job)
        with outside.accept()[0]:
            assert "cannot be stored" in cluster.suspend(job, "stored", expect=2).stderr
        assert terminal.python("x") == "41"
    stints = len(cluster.show(job)["stints"])
    cluster.resume(job)
    cluster.wait_for(job, lambda view: len(view["stints"]) > stints)
    wait_for_idle(cluster, job)
    cluster.restart("host0", "leader")
    assert terminal.python("x") == "41"
    assert is_off_the_gpu(cluster, job)
    assert terminal.python("t.check()") == "intact"


def test_a_program_that_ctrl_z_has_stopped_is_parked_and_stored_and_goes_on_after_fg(cluster):
    cluster.require("store")
    terminal, job = python_prompt(cluster)
    terminal.enter(
        "print('<' 'looping>'); [t.check() for _ in iter(lambda: os.path.exists('enough'), True)][-1]"
    )
    terminal.expect("<looping>")
    terminal.press("C-z")
    terminal.expect("Stopped")
    wait_for_idle(cluster, job)
    assert is_off_the_gpu(cluster, job)
    assert terminal.shell("here") == "here"
    assert terminal.text().count("Stopped") == 1
    cluster.suspend(job, "stored")
    cluster.resume(job)
    assert "Stopped" in terminal.shell("$(jobs)")
    cluster.wait_for(job, lambda view: view["idle"])
    (cluster.work / "enough").touch()
    terminal.enter("fg")
    terminal.expect("'intact'")
    assert terminal.python("x, t.check()") == "41 intact"


def test_a_stored_shell_keeps_its_client_and_its_own_tmux_and_waits_for_resume(cluster):
    cluster.require("store")
    provide_cuda_by_hand(cluster)
    user = ordinary_user()
    terminal = Terminal(cluster, user)
    job = terminal.open_job(f"gpurota shell {IDLE}")
    terminal.enter("tmux -S $TMPDIR/inner -f /dev/null new-session -s inner 'bash --norc'")
    terminal.expect("[inner]")
    terminal.start_python()
    wait_for_idle(cluster, job)

    cluster.suspend(job, "stored")
    assert not cluster.job_processes(job)
    terminal.expect("gpurota resume")
    terminal.enter("y = x + 1")
    assert cluster.show(job)["held"]
    cluster.resume(job)
    assert terminal.python("y, t.check()") == "42 intact"

    terminal.detach()
    cluster.suspend(job, "stored")
    cluster.restart("host0", "leader")
    another = Terminal(cluster, user, columns=140, rows=35)
    another.enter(f"gpurota attach {job}")
    another.expect("gpurota resume")
    assert cluster.show(job)["held"]
    cluster.resume(job)
    another.expect("[inner]")
    assert another.python("x + 2, t.check()") == "43 intact"
    # The inner tmux passes the new size on in its own time.
    wait_until(lambda: another.python("os.get_terminal_size().columns") == "140", "the new width")
    assert cluster.show(job)["restart_count"] == 0


def test_what_an_idle_job_does_after_a_checkpoint_is_in_its_next_image(cluster):
    cluster.require("store")
    terminal, job = python_prompt(cluster)
    wait_for_idle(cluster, job)
    cluster.gpurota("checkpoint", job)
    assert terminal.python("(x := 7)") == "7"
    cluster.suspend(job, "stored")
    cluster.resume(job)
    assert terminal.python("x, t.check()") == "7 intact"


def test_a_drain_moves_an_idle_prompt_to_another_host_under_its_client(make_cluster):
    cluster = make_cluster(hosts=2)
    cluster.require("store", "move")
    terminal, job = python_prompt(cluster)
    host = wait_for_idle(cluster, job)["host"]
    cluster.gpurota("drain", host)
    terminal.expect("any key wakes it")
    assert terminal.python("x + 1, t.check()") == "42 intact"
    now = cluster.show(job)["host"]
    assert now != host
    terminal.expect(f"job {job} is running on {now}")
    assert cluster.record(now).select("checkpoint", job=job, call="restore")

    terminal.detach()
    wait_for_idle(cluster, job)
    cluster.gpurota("uncordon", host)
    cluster.gpurota("drain", now)
    assert cluster.show(job)["state"] == "stored"
    terminal.enter(f"gpurota attach {job}")
    cluster.wait_for(job, lambda view: view["host"] == host and view["state"] != "stored")
    assert terminal.python("x + 2, t.check()") == "43 intact"


@pytest.mark.heavy
def test_a_jupyter_kernel_survives_idleness_a_preemption_and_a_store(cluster):
    cluster.require("store")
    found = cluster.execute(PYTHON, "-c", "import ipykernel, jupyter_client", expect=None)
    require(found.returncode == 0, "ipykernel and jupyter_client are not installed")
    provide_cuda_by_hand(cluster)
    connection = cluster.work / "kernel.json"
    kernel = [PYTHON, "-m", "ipykernel", "-f", connection]
    job = cluster.submit("--class", "interactive", "--idle", "2s", "--min-runtime", 0, "--", *kernel)
    cluster.wait_for_log(job, "--existing")
    notebook = cluster.spawn(
        PYTHON, ROOT / "tests/e2e/clients/notebook.py", connection, stdin=PIPE, stderr=None
    )

    def run(cell):
        print(cell, file=notebook.stdin, flush=True)
        return notebook.stdout.readline().strip()

    assert run("from cuda_by_hand import *; t = Tensor(); x = 41; t.check()") == "'intact'"
    assert "used no GPU" in wait_for_idle(cluster, job)["reason"]
    assert is_off_the_gpu(cluster, job)
    assert run("(x := x + 1)") == "42"
    assert cluster.show(job)["idle"]

    # This cell keeps it from being idle until it has been preempted.
    print(
        "[t.check() for _ in iter(lambda: os.path.exists('enough'), True)][-1]",
        file=notebook.stdin,
        flush=True,
    )
    cluster.wait_for(job, "running")
    other = occupy(cluster)
    assert "preempted" in wait_for_demand(cluster, job)["reason"]
    assert is_off_the_gpu(cluster, job)
    (cluster.work / "enough").touch()
    cluster.cancel(other)
    assert notebook.stdout.readline().strip() == "'intact'"

    cluster.suspend(job, "stored")
    assert not cluster.job_processes(job)
    cluster.resume(job)
    cluster.wait_for(job, "running")
    assert run("x, t.check()") == "(42, 'intact')"
    assert cluster.show(job)["restart_count"] == 0
