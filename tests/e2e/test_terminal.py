"""A job's terminal, through a real tmux."""

import os
import re
import signal
import subprocess

import pytest
from harness.judge import kill_helpers, occupy
from harness.support import OTHER_USER, PATIENCE, USER, ordinary_user, read_proc, require_root, wait_until
from harness.terminal import Terminal


def wait_for_program(cluster, job, line):
    wait_until(lambda: line in cluster.job_processes(job).values(), line)


def client_of(cluster):
    return next(pid for pid, line in cluster.processes().items() if line.startswith("gpurota shell"))


@pytest.mark.parametrize("privileged", [True, False])
def test_a_shell_has_a_size_signals_and_job_control(make_cluster, privileged):
    cluster = make_cluster(user=None if privileged else ordinary_user())
    terminal = Terminal(cluster)
    job = terminal.open_job("gpurota shell")
    assert terminal.shell("$GPUROTA_JOB_ID $(stty size) $0") == f"{job} 40 150 /bin/bash"
    terminal.tmux("resize-window", "-x", 120, "-y", 30)
    wait_until(lambda: terminal.shell("$(stty size)") == "30 120", "the new size")

    terminal.enter("sleep 3601")
    wait_for_program(cluster, job, "sleep 3601")
    terminal.press("C-z")
    terminal.expect("Stopped")
    terminal.enter("fg")
    terminal.expect("sleep 3601", times=3)
    sleeper = next(pid for pid, line in cluster.job_processes(job).items() if line == "sleep 3601")
    wait_until(lambda: "(sleep) S" in cluster.execute("cat", f"/proc/{sleeper}/stat").stdout, "fg")
    terminal.press("C-c")
    assert terminal.shell("$?") == "130"

    terminal.enter("exit 7")
    terminal.expect(f"job {job} has failed")
    assert terminal.shell("$? $GPUROTA_JOB_ID") == "7"
    assert cluster.show(job)["class"] == "interactive"
    assert not list(cluster.work.glob("gpurota-*.out"))


def test_a_detached_job_writes_on_and_its_recent_output_is_replayed(cluster):
    first, second = Terminal(cluster), Terminal(cluster)
    job = first.open_job("gpurota shell")
    first.enter("kept=yes; until [ -e go ]; do sleep 0.05; done; seq 500000; touch written")
    first.expect("touch written")
    first.detach()
    (cluster.work / "go").touch()
    wait_until((cluster.work / "written").exists, "the end of the output")

    second.enter(f"gpurota attach {job}")
    second.expect("499999\n500000\n")
    assert second.shell("$kept") == "yes"
    cluster.cancel(job)
    second.expect(f"job {job} is cancelled")
    assert second.shell("$?") == "130"


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_client_that_is_cut_off_detaches_and_puts_its_terminal_back(cluster, number):
    terminal = Terminal(cluster)
    modes = terminal.shell("$(stty -g)")
    job = terminal.open_job("gpurota shell")
    terminal.enter(r"printf '\e[?1049h\e[?25l\e[?1000h'; sleep 3601")

    def screen():
        return terminal.tmux("display", "-p", "#{alternate_on}#{cursor_flag}#{mouse_any_flag}").strip()

    wait_until(lambda: screen() == "101", "the other screen")
    os.kill(client_of(cluster), number)
    terminal.expect("detached from job")
    assert screen() == "010"
    assert terminal.shell("$(stty -g)") == modes
    assert cluster.state(job) == "running"


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_client_that_waits_for_its_cancel_to_be_answered_can_be_ended(cluster, number):
    occupy(cluster)
    terminal = Terminal(cluster)
    terminal.enter("gpurota shell")
    terminal.expect("is waiting for a GPU")
    client = client_of(cluster)

    def catches_ctrl_c():
        caught = re.search(r"SigCgt:\s+(\w+)", "".join(read_proc(client, "status")))[1]
        return int(caught, 16) >> (signal.SIGINT - 1) & 1

    cluster.kill("leader", signal.SIGSTOP)
    try:
        terminal.press("C-c")
        wait_until(lambda: not catches_ctrl_c(), "the end of the terminal")
        os.kill(client, number)
        assert terminal.shell("$?") == str(128 + number)
    finally:
        cluster.kill("leader", signal.SIGCONT)


def test_the_terminal_outlives_every_daemon_and_typing_is_kept_meanwhile(cluster):
    terminal = Terminal(cluster)
    job = terminal.open_job("gpurota shell")
    assert terminal.shell("$((n = 1))") == "1"
    kill_helpers(cluster, "gpurota-supervisor")
    cluster.kill("leader")
    assert terminal.shell("$((++n))") == "2"
    cluster.kill("host0")
    terminal.expect("out of reach")
    terminal.enter("((++n))")
    cluster.up()
    assert terminal.shell("$n $GPUROTA_JOB_ID") == f"3 {job}"


def test_ctrl_c_cancels_a_shell_that_still_waits_for_its_gpu(cluster):
    occupy(cluster)
    terminal = Terminal(cluster)
    terminal.enter("gpurota shell")
    terminal.expect("job 2 is waiting for a GPU")
    terminal.press("C-c")
    cluster.wait(2, expect=130)


def test_without_a_keyboard_all_input_and_output_pass_and_so_does_the_exit_code(cluster):
    lines = "".join(f"{number}\n" for number in range(20000))
    script = "cat >typed; seq 300000; test -t 0 && exit 3"
    client = cluster.start_gpurota(
        "run", "--pty", "-o", "log", "--", "sh", "-c", script, stdin=subprocess.PIPE
    )
    shown, _ = client.communicate(lines)
    assert client.returncode == 3
    assert (cluster.work / "typed").read_text() == lines
    written = "".join(f"{number}\n" for number in range(1, 300001))
    assert shown.endswith(written)
    assert (cluster.work / "log").read_text().endswith(written)
    assert cluster.gpurota("run", "--pty", "--", "printf", "brief").stdout == "brief"


def test_a_shell_ends_with_its_piped_input_though_it_was_not_at_its_prompt_then(cluster):
    client = cluster.start_gpurota("run", "--pty", "--", "bash", "--norc", stdin=subprocess.PIPE)
    shown, _ = client.communicate("sleep 0.2; echo $((6 * 7)); (exit 3)\n", timeout=PATIENCE)
    assert ("42" in shown, client.returncode) == (True, 3)


def test_only_the_owner_or_an_operator_attaches_and_only_to_a_terminal(make_cluster):
    require_root()
    cluster = make_cluster(gpus=2)
    job = cluster.submit("--pty", "--", "sh", "-c", "echo secret; sleep 3600", user=USER)
    plain = occupy(cluster)
    cluster.wait_for(job, "running")
    refused = cluster.gpurota("attach", job, user=OTHER_USER, expect=2)
    assert "only its owner or an operator" in refused.stderr
    assert refused.stdout == ""
    for user in (USER, None):
        wait_until(lambda user=user: "secret" in cluster.gpurota("attach", job, user=user).stdout, "a replay")
    assert "not started with --pty" in cluster.gpurota("attach", plain, expect=2).stderr
    assert "no job 99" in cluster.gpurota("attach", 99, expect=2).stderr
    assert "--class interactive" in cluster.gpurota("submit", "--idle", "1m", "--", "true", expect=2).stderr
