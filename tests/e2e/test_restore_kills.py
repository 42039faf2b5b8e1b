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


@pytest.mark.parametrize(
    ("stage", "depth", "cause"),
    [
        pytest.param("setup-namespaces", 0, "CRIU hung", id="init-early"),
        pytest.param("post-restore", 0, "killed by signal 9", id="init-late"),
        pytest.param("post-restore", 2, "CRIU hung", id="child-late"),
    ],
)
def test_the_restore_is_tried_again_and_nothing_is_lost(make_cluster, stage, depth, cause):
    cluster = make_cluster(start=False)
    doomed, strike = cluster.root / "doomed", cluster.root / "strike"
    strike.write_text(STRIKE.format(stage=stage, depth=depth, doomed=doomed))
    strike.chmod(0o755)
    wrapper = wrap_criu(cluster, f'[ "$1" != restore ] || set -- "$@" --action-script {strike}')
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
