"""Bad input gets one clear line and the documented exit code, and leaves nothing behind."""

import shlex
import socket

import pytest
from harness.support import ordinary_user


def assert_refused(space, line, naming, code=2, **options):
    before = sorted(space.root.iterdir()), sorted(space.work.iterdir())
    result = space.gpurota(*shlex.split(line), expect=code, **options)
    assert result.stdout == "", line
    assert result.stderr.startswith("gpurota: ") and result.stderr.count("\n") == 1, (line, result.stderr)
    assert naming in result.stderr, line
    assert (sorted(space.root.iterdir()), sorted(space.work.iterdir())) == before, line


@pytest.mark.parametrize(
    ("line", "naming"),
    [
        ("", "no command"),
        ("frobnicate", "unknown command 'frobnicate'"),
        ("queue --frob", "--frob"),
        ("show", "JOB"),
        ("cancel seven", "'seven' is not a job id"),
        ("suspend 1 --to frozen", "paused, parked, stored"),
        ("submit", "missing"),
        ("submit --min-runtime 10 -- true", "10s, 10m or 10h"),
        ("submit --share-gpu --gpu-memory 1G --weight 0 true", "--weight"),
        ("submit --share-gpu --gpu-memory 1G --weight 101 true", "--weight"),
        ("submit --share-gpu --gpu-memory 0 true", "--gpu-memory"),
        ("submit -- no-such-program", "'no-such-program': command not found"),
        ("run -- ./missing", "No such file"),
        ("submit -- ./train.py", "not executable"),
        ("submit -- train.py", "./train.py"),
        ("submit -- /", "directory"),
        ("submit -o missing/log -- true", "missing: No such file"),
        ("submit -o train.py/log -- true", "Not a directory"),
        ("submit -o . -- true", "not a regular file"),
        ("submit -o /dev/stdout -- true", "not a regular file"),
        ("submit -- docker run --gpus all image", "Apptainer"),
        ("run -- sh -c 'docker run image'", "Enroot"),
        ("up --simulated", "--dir"),
        ("up --dir a/b --simulated --hosts 0", "--hosts"),
        ("up --dir a/b --simulated --gpu-memory 80", "--gpu-memory"),
        ("up --dir a/b --gpu-memory 80G", "--simulated"),
        ("up --dir train.py --simulated", "not a directory"),
        ("down --dir .", "no cluster"),
        ("down --dir missing", "No such file"),
    ],
)
def test_a_mistake_is_refused_before_any_agent_is_asked(workspace, line, naming):
    (workspace.work / "train.py").touch()
    assert_refused(workspace, line, naming)


def test_a_log_that_the_user_may_not_write_is_refused(workspace):
    (workspace.work / "closed").mkdir(0o555)
    (workspace.work / "old.out").touch(0o444)
    for log in "closed/%j.out", "old.out":
        assert_refused(workspace, f"submit -o {log} true", "Permission denied", user=ordinary_user())


@pytest.mark.parametrize("stale", [False, True], ids=["no socket", "a dead agent's socket"])
def test_with_no_agent_every_client_says_so(workspace, stale):
    path = workspace.environment["GPUROTA_SOCKET"]
    if stale:
        with socket.socket(socket.AF_UNIX) as dead:
            dead.bind(path)
    about_a_job = [f"{command} 1" for command in ("show", "logs -f", "wait", "cancel", "suspend", "resume")]
    for line in ["submit true", "run true", "queue", "hosts", *about_a_job]:
        assert_refused(workspace, line, f"no agent answers at {path}", code=125)


def test_what_the_cluster_can_never_do_is_refused_and_makes_no_job(make_cluster):
    cluster = make_cluster(gpus=2)
    for line, naming in [
        ("submit -A nobody/much true", "nobody/much"),
        ("submit -G 3 true", "3"),
        ("run -G 3 true", "3"),
        ("submit -G z80:1 true", "z80"),
        ("submit -w host9 true", "host9"),
        ("submit --min-runtime 8h1s true", "8h"),
        ("submit --class debug --min-runtime 16m true", "15m"),
        ("submit --share-gpu true", "needs --gpu-memory"),
        ("run --class serve true", "needs --gpu-memory"),
        ("submit --weight 30 true", "--share-gpu"),
        ("submit --gpu-memory 900G true", "900 GiB"),
        *((f"{command} 1", "1") for command in ("show", "logs", "wait", "cancel", "suspend", "resume")),
    ]:
        assert_refused(cluster, line, naming)
    assert cluster.queue() == []
    assert cluster.submit("--min-runtime", "8h", "true") == "1"


@pytest.mark.parametrize(
    ("options", "naming"),
    [
        ("--budgets bad.toml", "bad.toml"),
        ("--budgets missing.toml", "missing.toml"),
        ("--hosts 2 --agent-option=--frob", "--frob"),
        ("--simgpu-option=--frob", "--frob"),
    ],
)
def test_an_up_that_fails_leaves_nothing_running_and_no_directory(workspace, options, naming):
    (workspace.work / "bad.toml").write_text('[accounts."a"]\nshare = "lots"\n')
    assert_refused(workspace, f"up --dir a/b --simulated --detach {options}", naming)
    assert workspace.processes() == {}
