"""A program that reads the compute through LAMMPS's library, which never clears the computes' flags."""

import numpy as np
import pytest

from vacform.lammps import start

from .snippets import NVE, format_compute, format_crystal

HOT = format_crystal("block 0 3 0 3 0 3") + "pair_style lj/cut 4\npair_coeff * * 0.2 2.3\n" + NVE
GLOBAL, PER_ATOM, SCALAR, VECTOR = 0, 1, 0, 1


@pytest.mark.parametrize("source", ["c_source", "v_source", "v_each", "c_total"])
def test_callback_reads_the_current_pressure(source):
    actual, expected = [], []

    def record_pressures(*_):
        actual.append(lmp.extract_compute("ev", PER_ATOM, VECTOR)[0])
        expected.append(lmp.extract_compute("reference", GLOBAL, SCALAR))

    with start() as lmp:
        # Any scalar can serve as a pressure, and this one needs no virial.
        lmp.commands_string(
            f"{HOT}compute source all ke\ncompute reference all ke\n"
            + "variable source equal c_source\nvariable each atom v_source\n"
            + "compute each all ke/atom\ncompute total all reduce sum c_each\n"
            + format_compute(keywords=f"output local_pressure pressure {source} check no")
            + "fix look all external pf/callback 1 1"
        )
        lmp.set_fix_external_callback("look", record_pressures)
        lmp.command("run 3")
    assert len(set(expected)) == 4
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_failed_stress_read_does_not_affect_later_runs():
    with start() as lmp:
        lmp.commands_string(
            f"{HOT}compute s all stress/atom NULL\ncompute total all reduce sum c_s[1]\n"
            + format_compute(keywords="stress c_s check no")
            + 'run 0\nprint "$(c_total)"\nreset_timestep 5'
        )
        with pytest.raises(Exception, match="not tallied"):
            lmp.extract_compute("ev", PER_ATOM, VECTOR)
        lmp.command("run 0")
        assert lmp.extract_global("mvv2e") > 0
        assert lmp.get_thermo("temp") == pytest.approx(900)
