"""gpurota selftest. Its private cluster is made in TMPDIR, where these tests can watch it."""

import json
import os
import shutil
import signal

import pytest
from harness.support import ordinary_user, require, wait_until

TIME = 600
TRIES = 3


@pytest.fixture
def space(workspace):
    workspace.environment["TMPDIR"] = workspace.work
    return workspace


def selftest(space, *arguments, expect=0, **options):
    """The checks, by name. Nothing may be left behind.

    The checks of slices measure shares of time, which a busy machine can spoil. A run that should pass, and
    in which only they failed, is made again.
    """
    for _ in range(TRIES):
        result = space.gpurota(
            "selftest", "--json", "--memory", "16M", *arguments, expect=None, timeout=TIME, **options
        )
        assert result.returncode in (0, 1), result.stderr
        report = json.loads(result.stdout)
        assert list(space.work.iterdir()) == []
        wait_until(
            lambda: not any("selftest" in line for line in space.processes().values()),
            lambda: f"the end of its cluster, among {space.processes()}",
        )
        failed = [check for check in report["checks"] if check["result"] == "failed"]
        if expect != 0 or {check["name"].split("/")[0] for check in failed} != {"slices"}:
            break
    assert (result.returncode, report["ok"]) == (expect, expect == 0), failed
    return {check["name"]: check for check in report["checks"]}, report


def results(checks, *names):
    return [checks[name]["result"] for name in names]


def test_a_sound_gpu_passes_every_check_and_tells_its_form_of_pairs(space):
    checks, report = selftest(space, "--simulated", "--simgpu-option=--gpu-pairs=all")
    skipped = [check["detail"] for check in checks.values() if check["result"] == "skipped"]
    require(not skipped, skipped[:1])
    rungs = [f"burn/{rung}" for rung in ("gate", "park", "store", "move")]
    assert results(checks, "link", *rungs, "burn-busy/store") == ["passed"] * 6
    assert checks["burn/move"]["figures"]["gpu_pairs"] == "permutation"
    assert checks["burn/park"]["figures"]["freed_bytes"] >= 16 << 20
    assert checks["burn-busy/store"]["figures"]["processes"] >= 3
    assert report["simulated"]
    assert all("(simulated)" in check["detail"] for check in checks.values() if check["figures"])


def test_without_privilege_it_uses_the_idle_gpu_on_the_library_path_and_skips_by_rung(space):
    space.use_simulated_driver(gpus=2)
    other = space.spawn(*space.programs.burn_command(steps=100_000, step_ms=100))
    assert other.stdout.readline() == "step 1\n"
    checks, report = selftest(space, user=ordinary_user())
    assert (
        results(checks, "burn/gate", "burn/park", "burn/store", "burn/move")
        == ["passed"] * 2 + ["skipped"] * 2
    )
    assert "no store: " in checks["burn/store"]["detail"] and "two idle GPUs" in checks["burn/move"]["detail"]
    assert "left alone: it is busy" in report["host"]["gpu 0"] and report["simulated"]
    assert other.poll() is None

    checks, _ = selftest(space, "--gpu", 0, expect=1)
    assert "no idle GPU" in checks["cluster"]["detail"]


def test_a_driver_that_cannot_restore_fails_with_evidence_and_the_other_checks_go_on(space):
    space.use_simulated_driver()
    (space.root / "host0").symlink_to(".")
    space.execute(
        space.programs.simgpu, "inject", "--dir", space.root, "host0", 0, "fault", "restore", "terminal"
    )
    checks, _ = selftest(space, expect=1, user=ordinary_user())
    assert results(checks, "burn/gate", "burn/park", "burn-busy/gate") == ["passed", "failed", "passed"]
    assert any("restore" in line for line in checks["burn/park"]["evidence"])


def test_a_shim_that_gates_nothing_fails_the_gate(space):
    prefix = shutil.copytree(space.programs.prefix, space.root / "broken", copy_function=os.link)
    (prefix / "lib/libgpurota.so").unlink()
    (prefix / "lib/libgpurota.so").symlink_to("simgpu/libnvidia-ml.so.1")
    run = space.spawn(prefix / "bin/gpurota", "selftest", "--simulated", "--memory", "16M")
    line = next(line for line in iter(run.stdout.readline, "") if "burn/gate" in line)
    assert line.startswith("FAILED") and "steps while it was paused" in line
    run.send_signal(signal.SIGINT)
    space.finish(run, expect=130)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_its_cluster_ends_with_it(space, number):
    run = space.start_gpurota("selftest", "--simulated", "--memory", "16M")
    log, *_ = wait_until(lambda: list(space.work.glob("*/*.out")), "a job to start")
    run.send_signal(number)
    space.finish(run, expect=130 if number == signal.SIGINT else -number)
    wait_until(lambda: not space.processes(), lambda: f"the end of {space.processes()}")
    assert log.parent.exists() == (number == signal.SIGKILL)


def test_it_can_be_interrupted_while_its_agent_hangs(space):
    run = space.start_gpurota("selftest", "--simulated", "--memory", "16M")
    log, *_ = wait_until(lambda: list(space.work.glob("*/*.out")), "a job to start")
    os.kill(int((log.parent / "cluster/host0/pid").read_text()), signal.SIGSTOP)
    run.send_signal(signal.SIGINT)
    space.finish(run, expect=130)
    assert not log.parent.exists()
    wait_until(lambda: not space.processes(), lambda: f"the end of {space.processes()}")


def test_running_out_of_time_is_a_failure(space):
    checks, _ = selftest(space, "--simulated", "--time", "0s", expect=1)
    assert any("out of time" in check["detail"] for check in checks.values())


@pytest.mark.heavy
def test_torch_is_skipped_on_the_simulated_gpu_and_tried_on_the_cpu(space, heavy_python):
    checks, _ = selftest(space, "--simulated", "--torch", "--python", heavy_python, env={"HOME": space.root})
    for mode in "eager", "graphs", "loader":
        assert checks[f"torch-{mode}"]["result"] == "skipped"
        assert "simulated driver" in checks[f"torch-{mode}"]["detail"]
    require(checks["torch-cpu/store"]["result"] != "skipped", checks["torch-cpu/store"]["detail"])
    assert results(checks, "torch-cpu/alone", "torch-cpu/park", "torch-cpu/store") == ["passed"] * 3
