import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.potential("FeNiCrCoCu-heafixed.setfl")
def test_compression_raises_the_activation_energy_of_tracer_diffusion(tmp_path):
    script = Path(__file__).parents[2] / "examples/diffusion/arrhenius.py"
    small_options = ["--repeat", "5", "--hops", "8000", "--temperatures", "1000", "1500"]
    finished = subprocess.run(
        [sys.executable, script, "-o", tmp_path, *small_options], capture_output=True, text=True, timeout=600
    )
    assert finished.returncode == 0, finished.stderr[-2000:]
    assert (tmp_path / "diffusion.png").read_bytes().startswith(b"\x89PNG")
    compression, unstrained, tension = map(float, re.findall(r"(\S+) ± \S+ \|$", finished.stdout, re.MULTILINE))
    assert compression > unstrained > tension > 1.5
