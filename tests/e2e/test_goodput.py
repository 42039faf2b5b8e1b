"""Goodput of real jobs, and the time that a fence gives back."""

import pytest
from harness.judge import PROTECTED, lasting_burn, let_finish
from test_drains import power_off


def test_the_work_that_a_fence_loses_is_done_again_and_not_charged(make_cluster):
    cluster = make_cluster(hosts=2, gpus=1)
    cluster.gpurota("cordon", "host0")
    job = lasting_burn(cluster, *PROTECTED)
    cluster.wait_for(job, lambda view: view["goodput"]["gpu_seconds"]["useful"] > 0.2)
    cluster.gpurota("uncordon", "host0")
    power_off(cluster, "host1", job)
    cluster.gpurota("fence", "host1")
    let_finish(cluster)
    cluster.wait(job)

    (ended,) = cluster.json("history")["items"]
    lost, kept = ended["stints"]
    parts = ended["goodput"]["gpu_seconds"]
    assert (lost["hardware_fault"], kept["hardware_fault"]) == (True, False)
    assert lost["lost_s"] == pytest.approx(lost["ran_s"], abs=0.01)
    assert 0.2 < parts["done_again"] <= lost["ran_s"] + 0.01
    assert parts["faults"] > 0
    assert sum(parts.values()) == pytest.approx(ended["ended"] - ended["submitted"], abs=1)
    assert ended["charged_gpu_seconds"] == pytest.approx(kept["held_s"], abs=0.01)
    assert "is not charged" in cluster.gpurota("show", job).stdout

    whole = cluster.json("goodput", "--since", "1h")
    assert whole["gpu_seconds"] == pytest.approx(parts, abs=0.01)
    assert (whole["interruptions"], whole["repairs_by_person"]) == (1, 0)
    assert "work done again" in cluster.gpurota("goodput").stdout
