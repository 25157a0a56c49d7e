import re

import pytest


def test_bench_reports_the_stages_and_a_rate_and_leaves_nothing(run, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    output = run("bench", "--shape", "128x96", "--dtype", "uint16", "--upsample", 2, "--slices", 12, "--disk", disk)
    for stage in ("align", "segment", "fuse", "code", "store raw", "sync"):
        assert re.search(rf"^  {stage} +\d+\.\d\d$", output, re.M)
    rate, khz = map(
        float, re.search(r"Sustained: ([\d.]+) frames a second, or ([\d.]+) kHz.*\(12 frames", output).groups()
    )
    assert khz == pytest.approx(rate * 96 / 1000, abs=0.06)
    assert not list(disk.iterdir())


def test_a_frame_past_the_limits_is_refused(run):
    assert "sides of 16 to 16,384" in run("bench", "--shape", "8x900", code=2)
