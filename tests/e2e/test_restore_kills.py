"""A process is killed while CRIU restores it, as when its host runs out of memory."""

import pytest
from harness.judge import assert_intact, wrap_criu
from harness.support import wait_until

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
        pytest.param("post-restore", 2, BEFORE_OURS, "one of its processes died", id="child-before-the-check"),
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
