"""Third-party programs as jobs: CUDA's clients are gated, and the rest notice nothing."""

import shutil
import time
from pathlib import Path

import pytest
from harness.support import HEAVY_PYTHON, require

pytestmark = pytest.mark.heavy

CLIENTS = Path(__file__).parent / "clients"
# pycuda is built for an older CUDA than the other environment has.
CLIENTS_PYTHON = HEAVY_PYTHON.parents[2] / "clients/bin/python"
KINDS = ("kernel", "copy", "memset")


def program(name):
    path = shutil.which(name)
    require(path, f"{name} is not installed: run scripts/build --full")
    return path


@pytest.fixture
def bubblewrap(workspace):
    """A container such as a GPU needs: it has the host's /dev, and namespaces of its own."""
    command = [program("bwrap"), "--bind", "/", "/", "--dev-bind", "/dev", "/dev", "--proc", "/proc"]
    command += ["--unshare-pid", "--unshare-ipc", "--unshare-uts"]
    trial = workspace.execute(*command, "true", expect=None)
    require(trial.returncode == 0, f"bubblewrap does not work here: {trial.stderr}")
    return command


def work_since(cluster, job, moment):
    """The kinds of work that the job has had on the GPU after that moment."""
    return {entry.kind for entry in cluster.record().work(job=job) if entry.end > moment}


def wait_for_every_kind(cluster, job):
    now = time.time()
    cluster.wait_for(job, lambda _: work_since(cluster, job, now) >= set(KINDS))


@pytest.mark.parametrize("contained", [False, True], ids=["bare", "bubblewrap"])
@pytest.mark.parametrize(
    ("python", "client"),
    [(HEAVY_PYTHON, "with_cuda_bindings"), (CLIENTS_PYTHON, "with_pycuda"), (CLIENTS_PYTHON, "with_numba")],
    ids=["cuda-bindings", "pycuda", "numba-cuda"],
)
def test_a_paused_client_does_no_work_until_it_is_resumed(make_cluster, request, python, client, contained):
    require(python.exists(), f"{python} is missing: run scripts/build --full")
    container = request.getfixturevalue("bubblewrap") if contained else []
    cluster = make_cluster(gpus=2)
    job = cluster.submit("--", *container, python, "-B", CLIENTS / f"{client}.py")
    wait_for_every_kind(cluster, job)

    cluster.suspend(job, "paused")
    paused_at = time.time()
    assert cluster.state(job) == "paused"
    # A whole job comes and goes on the other GPU, in a time that grows with the machine's load.
    cluster.wait(cluster.burn(steps=50))
    assert not work_since(cluster, job, paused_at)
    # It is the gate that holds it, and not the driver or a signal.
    assert not cluster.record().select("checkpoint")

    cluster.resume(job)
    wait_for_every_kind(cluster, job)
    (cluster.work / "stop").touch()
    cluster.wait(job)
    assert cluster.log(job).endswith("done\n")


@pytest.mark.parametrize("kit", [[], ["--bind", *["/dev/shm/.gpurota"] * 2]], ids=["hidden", "bound"])
def test_a_container_with_a_new_dev_has_the_shim_only_if_it_is_bound_in(cluster, bubblewrap, kit):
    cluster.require("namespaces")
    job = cluster.submit("--", *bubblewrap, "--dev", "/dev", *kit, "cat", "/proc/self/maps")
    cluster.wait(job)
    mapped = [line for line in cluster.log(job).splitlines() if " r-xp " in line]
    assert any("libgpurota" in line for line in mapped) == bool(kit)


def assert_same_as_a_job(cluster, *command, expect=0):
    """Returns what the command printed, once that is shown to be the same with the shim and without."""
    # The driver is there to be found in both runs.
    driver = {
        "LD_LIBRARY_PATH": cluster.programs.prefix / "lib/simgpu",
        "GPUROTA_SIMGPU_DIR": cluster.dir / "host0/dev",
    }
    merged = ["sh", "-c", '"$@" 2>&1; exit', "sh", *command]
    alone = cluster.execute(*merged, env=driver, expect=expect).stdout
    job = cluster.submit("--", *merged)
    cluster.wait(job, expect=expect)
    assert (cluster.work / "has-shim").read_text().split() == ["no", "yes"]
    assert cluster.log(job) == alone
    return alone


def test_pytorch_behaves_as_without_the_shim(cluster, heavy_python):
    printed = assert_same_as_a_job(cluster, heavy_python, "-B", CLIENTS / "with_torch.py")
    assert "batches 8" in printed


def test_a_jvm_behaves_as_without_the_shim(cluster):
    printed = assert_same_as_a_job(cluster, program("java"), "-XX:-UsePerfData", CLIENTS / "Signals.java")
    assert printed.splitlines() == ["null pointers 1000", "stack overflow", "SIGUSR1", "child 3", "hook"]


def test_a_shell_behaves_as_without_the_shim(cluster):
    printed = assert_same_as_a_job(cluster, "bash", CLIENTS / "shell.sh", expect=7)
    assert {"trapped USR1", "writer 141", "killed 143", "threads 1"} <= set(printed.splitlines())
