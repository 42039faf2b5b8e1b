"""A process is killed while CRIU dumps or restores it, as when its host runs out of memory."""

import pytest
from harness.judge import assert_intact, occupy, wrap_criu
from harness.support import read_proc, wait_until

STEPS = 20
FORKS = '(until [ -e go ]; do sleep 0.1; done; exec "$@") & echo forked; wait $!'
# CRIU runs this at each stage, with SIGCHLD blocked.
STRIKE = """#!/bin/bash
[ "$CRTOOLS_SCRIPT_ACTION" = {stage} ] && rm {doomed} 2>/dev/null || exit 0
victim=$CRTOOLS_INIT_PID
for ((depth = 0; depth < {depth}; depth++)); do read -r victim _ <"/proc/$victim/task/$victim/children"; done
kill -9 "$victim"
while grep -qs '^State:.[^Z]' "/proc/$victim/status"; do sleep 0.1; done
"""
# It runs the script that is named last first. Ours, the supervisor, checks the restored job's files.
AFTER_OURS = 'restore --action-script {} "${{@:2}}"'
BEFORE_OURS = '"$@" --action-script {}'


@pytest.mark.parametrize(
    ("stage", "depth", "order", "cause"),
    [
        pytest.param("setup-namespaces", 0, AFTER_OURS, "CRIU hung", id="init-at-first"),
        pytest.param(
            "post-restore", 2, BEFORE_OURS, "one of its processes died", id="child-before-the-check"
        ),
        pytest.param("post-restore", 0, AFTER_OURS, "CRIU hung", id="init-at-last"),
        pytest.param("post-restore", 2, AFTER_OURS, "CRIU hung", id="child-at-last"),
    ],
)
def test_the_restore_is_tried_again_and_nothing_is_lost(make_cluster, stage, depth, order, cause):
    cluster = make_cluster(start=False)
    doomed, strike = cluster.root / "doomed", cluster.root / "strike"
    strike.write_text(STRIKE.format(stage=stage, depth=depth, doomed=doomed))
    strike.chmod(0o755)
    wrapper = wrap_criu(cluster, f'[ "$1" != restore ] || set -- {order.format(strike)}')
    cluster.start(agent=["--criu", wrapper])
    cluster.require("store")
    job = cluster.submit("--", "sh", "-c", FORKS, "sh", *cluster.programs.burn_command(steps=STEPS))
    cluster.wait_for_log(job, "forked")
    cluster.suspend(job, "stored")
    doomed.touch()
    cluster.resume(job, expect=None)
    wait_until(lambda: cause in cluster.daemon_log("host0"), lambda: cluster.daemon_log("host0"))
    (cluster.work / "go").touch()
    assert_intact(cluster, job, steps=STEPS)
    assert cluster.show(job)["restart_count"] == 0


def start_with_a_doomed_child(cluster, then=":"):
    """A job, and a function that has one of its children killed just before the next dump, and `then` run."""
    doomed = cluster.root / "doomed"
    strike = f"""if [ "$1" = dump ] && read -r pid <{doomed} && rm {doomed}; then
        kill -9 "$pid"; while grep -qs '^State:.[^Z]' "/proc/$pid/status"; do sleep 0.1; done; {then}
    fi 2>/dev/null"""
    cluster.start(agent=["--criu", wrap_criu(cluster, strike)])
    cluster.require("store")
    burn = cluster.programs.burn_command(steps=STEPS)
    job = cluster.submit("--", "sh", "-c", f"sleep 3601 & {FORKS}", "sh", *burn)
    cluster.wait_for_log(job, "forked")
    (child,) = wait_until(
        lambda: [pid for pid, line in cluster.job_processes(job).items() if line == "sleep 3601"], "the child"
    )
    return job, lambda: doomed.write_text(f"{child}\n")


def test_no_image_is_kept_of_a_job_that_lost_a_process_as_its_dump_began(make_cluster):
    cluster = make_cluster(start=False)
    job, doom = start_with_a_doomed_child(cluster)
    doom()
    assert "died during the dump" in cluster.gpurota("checkpoint", job, expect=2).stderr
    assert not cluster.json("images", "list")["items"]
    cluster.suspend(job, "stored")
    cluster.resume(job)
    (cluster.work / "go").touch()
    assert_intact(cluster, job, steps=STEPS)


def test_a_dump_that_hangs_after_a_death_is_ended(make_cluster):
    """CRIU hangs only if the death falls in a moment that no script can pick, so a sleep stands for it."""
    cluster = make_cluster(start=False)
    job, doom = start_with_a_doomed_child(cluster, then="exec sleep 3600")
    cluster.gpurota("checkpoint", job)
    doom()
    refusal = cluster.gpurota("checkpoint", job, expect=2).stderr
    assert "CRIU hung" in refusal and "its last image" in refusal
    (cluster.work / "go").touch()
    assert_intact(cluster, job, steps=STEPS)


def test_no_helper_of_crius_outlives_it(make_cluster):
    """A killed CRIU leaves its helpers, which have the supervisor's lock open. A sleep stands for one."""
    cluster = make_cluster(start=False)
    helper = cluster.root / "helper"
    leave_one = f"[ ! -e {helper} ] || {{ sleep 3600 & echo $! >{helper}; }}"
    cluster.start(agent=["--criu", wrap_criu(cluster, leave_one)])
    cluster.require("store")
    helper.touch()
    cluster.gpurota("checkpoint", occupy(cluster))
    pid = int(helper.read_text())
    wait_until(lambda: not any(read_proc(pid, "cmdline")), "the helper to end")
