"""scripts/demo."""

import re
import shutil
import signal

import pytest
from harness.support import ROOT, ordinary_user, require


@pytest.fixture
def start_demo(workspace):
    """From a copy of scripts/, since the checkout may be closed to other users."""
    shutil.copytree(ROOT / "scripts", workspace.root / "scripts")
    workspace.execute("chmod", "-R", "a+rX", workspace.root / "scripts")
    workspace.environment.update(GPUROTA_BUILD_DIR=workspace.programs.prefix, TMPDIR=workspace.work)
    yield lambda **options: workspace.spawn(workspace.root / "scripts/demo", "--built", **options)
    assert list(workspace.work.iterdir()) == []


def assert_turns_were_shown(text):
    assert "SIMULATED" in text and "70% of the GPU's memory" in text
    stints = [int(count) for count in re.findall(r"^  \w+ +[#.]{64}  (\d+) stints$", text, re.MULTILINE)]
    assert len(stints) == 2 and min(stints) >= 2, text
    assert re.search(r"parked +at step \d+ +running", text)
    assert text.count("the same as when run alone") == 3


def test_the_demo_shows_turns_and_then_a_store(workspace, start_demo):
    text = workspace.finish(start_demo(), timeout=300).stdout
    assert_turns_were_shown(text)
    require("Storing is skipped" not in text, "".join(re.findall("Storing is skipped.*", text)))
    assert "is stored" in text and re.search(r"processes: [1-9] before, 0 now", text)


def test_for_an_ordinary_user_it_shows_parking_and_says_why_it_skips_storing(workspace, start_demo):
    text = workspace.finish(start_demo(user=ordinary_user()), timeout=300).stdout
    assert_turns_were_shown(text)
    assert re.search(r"Storing is skipped: \w.+", text) and "is parked" in text


def test_an_interrupted_demo_leaves_nothing(workspace, start_demo):
    demo = start_demo()
    assert any("running" in line for line in iter(demo.stdout.readline, ""))
    demo.send_signal(signal.SIGTERM)
    workspace.finish(demo, expect=130)
    assert workspace.processes() == {}
