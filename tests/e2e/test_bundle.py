"""scripts/bundle: the selftest runs from it on a host that has nothing."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness.support import BUILD, ROOT, public_directory, require, require_root

# Runs its arguments with no network, and with the system's library directory replaced by $1.
BARE_HOST = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
# What the host's own programs need: `sleep` under the shim, which is the agent's trial job, and CRIU's `tar`.
BASE_SYSTEM = [
    "ld-linux*",
    "libc.so.6",
    "libdl.so.2",
    "libpthread.so.0",
    "libacl.so.1",
    "libselinux.so.1",
    "libpcre2-8.so.0",
]


@pytest.fixture(scope="module")
def bundle():
    require(shutil.which("patchelf"), "patchelf is not installed")
    place = public_directory("gpurota-bundle-test-")
    make = [ROOT / "scripts/bundle", "--built", place / "made"]
    subprocess.run(make, env={"PATH": "/usr/bin:/bin", "GPUROTA_BUILD_DIR": BUILD}, check=True)
    yield (place / "made").rename(place / "moved")
    shutil.rmtree(place)


def host_with_only(workspace, *libraries):
    """The words to put before a command, so that it has no network and no other library of the system's."""
    require_root("only root can hide the system's libraries")
    require(workspace.execute("unshare", "-mn", "true", expect=None).returncode == 0, "no namespaces")
    maps = Path("/proc/self/maps").read_text().splitlines()
    system = next(Path(line.split()[-1]).parent for line in maps if "/libc.so" in line)
    few = tempfile.mkdtemp(dir=workspace.root)
    for pattern in libraries:
        for path in system.glob(pattern):
            shutil.copy(path, few)
    bare = ["unshare", "--mount", "--net", "sh", "-c", BARE_HOST, "sh", few, system]
    workspace.execute(*bare, workspace.programs.gpurota, "--version", expect=127)
    return bare


def assert_selftest_passes(workspace, *gpurota):
    options = ["--simulated", "--memory", "16M", "--json"]
    result = workspace.execute(*gpurota, "selftest", *options, env={"TMPDIR": workspace.work}, timeout=600)
    checks = {check["name"]: check for check in json.loads(result.stdout)["checks"]}
    require(checks["burn/move"]["result"] != "skipped", checks["burn/move"]["detail"])
    assert {check["result"] for check in checks.values()} == {"passed"}, result.stderr
    assert checks["burn/move"]["figures"]["gpu_pairs"] == "visible"


def test_it_is_under_50_mb_and_stands_alone(bundle):
    assert sum(path.lstat().st_size for path in bundle.rglob("*")) < 50_000_000
    assert all(path.resolve().is_relative_to(bundle) for path in bundle.rglob("*"))


def test_the_selftest_passes_on_a_host_that_has_only_a_base_system(workspace, bundle):
    assert_selftest_passes(
        workspace, *host_with_only(workspace, *BASE_SYSTEM, "libm.so.6"), bundle / "gpurota"
    )


def test_on_its_own_glibc_it_needs_no_library_of_the_hosts(workspace, bundle):
    own = {"GPUROTA_GLIBC": "bundle", "TMPDIR": workspace.work}
    assert "own glibc" in workspace.execute(bundle / "gpurota", "--version", env=own).stderr
    (fitted,) = workspace.work.iterdir()
    workspace.execute(*host_with_only(workspace), fitted / "bin/gpurota", "--version")
    bare = host_with_only(workspace, *BASE_SYSTEM)
    assert_selftest_passes(workspace, *bare, fitted / "bin/gpurota")


def test_a_directory_that_is_not_a_bundle_is_not_replaced(workspace):
    (workspace.work / "thesis").touch()
    assert "not a bundle" in workspace.execute(ROOT / "scripts/bundle", "--built", ".", expect=1).stderr
    assert (workspace.work / "thesis").exists()
