import pytest

from tests.helpers import ROOT, SIGN

ray = pytest.importorskip("ray")


def test_the_ray_example(monkeypatch):
    from examples.ray_read_text import read_all

    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")
    with ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1"):
        rows = {row["path"]: row for row in read_all([str(SIGN), "absent.jpg"], 1).take_all()}
    assert "Private road" in rows[str(SIGN)]["text"]
    assert "No such file" in rows["absent.jpg"]["error"]
