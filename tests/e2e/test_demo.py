"""scripts/demo."""

import re
import shutil
import signal
import urllib.request

import pytest
from harness.support import ROOT, ordinary_user, require


@pytest.fixture
def start_demo(workspace):
    """From a copy of scripts/, since the checkout may be closed to other users."""
    shutil.copytree(ROOT / "scripts", workspace.root / "scripts")
    workspace.execute("chmod", "-R", "a+rX", workspace.root / "scripts")
    workspace.environment.update(GPUROTA_BUILD_DIR=workspace.programs.prefix, TMPDIR=workspace.work)
    demo = workspace.root / "scripts/demo"
    yield lambda *words, **options: workspace.spawn(demo, "--built", *words, **options)
    assert [path for path in workspace.work.iterdir() if not path.match("gpurota-report-*.html")] == []


def assert_turns_were_shown(text):
    assert "SIMULATED" in text and "70% of the GPU's memory" in text
    stints = dict(re.findall(r"^  (\w+) +[#.]{64}  (\d+) stints?$", text, re.MULTILINE))
    assert stints.keys() == {"pretrain", "segment", "grasp"}, text
    assert int(stints["segment"]) >= 2 and int(stints["grasp"]) >= 2, text
    assert re.search(r"parked +at step \d+ +running", text)
    assert re.search(r"ahead of [1-9] jobs that came before it", text), text
    assert text.count("the same as when run alone") == 4
    with open(re.search(r"file://(.+)", text)[1]) as page:
        assert re.search(r"Simulated GPU.*<svg.*robotics", page.read(), re.DOTALL)


def test_the_demo_tells_its_story_and_can_leave_the_cluster_running(workspace, start_demo):
    text = workspace.finish(start_demo("--keep"), timeout=300).stdout
    said = dict(re.findall(r"^  (Its page|To use it|To stop it): +(.+)$", text, re.MULTILINE))
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(said["Its page"]) as page:
            assert b"gpurota" in page.read()
        assert (
            "robotics-hour" in workspace.execute("bash", "-c", f"{said['To use it']}; gpurota queue").stdout
        )
    finally:
        workspace.execute("bash", "-c", said["To stop it"])
    workspace.wait_until_deserted()
    assert_turns_were_shown(text)
    require("Storing is skipped" not in text, "".join(re.findall("Storing is skipped.*", text)))
    assert re.search(r"began on (host0 and finished on host1|host1 and finished on host0)", text)


def test_for_an_ordinary_user_it_shows_parking_and_says_why_it_skips_storing(workspace, start_demo):
    text = workspace.finish(start_demo(user=ordinary_user()), timeout=300).stdout
    assert_turns_were_shown(text)
    assert re.search(r"Storing is skipped: \w.+", text) and re.search(r"job .+ is parked", text)
    workspace.wait_until_deserted()


def test_an_interrupted_demo_leaves_nothing(workspace, start_demo):
    demo = start_demo()
    assert any("running" in line for line in iter(demo.stdout.readline, ""))
    demo.send_signal(signal.SIGTERM)
    workspace.finish(demo, expect=130)
    workspace.wait_until_deserted()
