"""Under KOKKOS, the compute and the fix give the results of plain LAMMPS."""

import numpy as np
import pytest

from .snippets import MEAM, MEAM_MODEL, NVE, format_crystal, format_dump, format_meam_compute, get_column

SCRIPT = f"""{format_crystal("prism 0 4 0 4 0 4 1 0 0")}{MEAM}{NVE}
    fix pull all deform 1 x scale 1.02 xy delta 0.2 units box
    compute s all stress/atom NULL
    {format_meam_compute()}
    {format_meam_compute(keywords="output enthalpy local_pressure outside keep stress c_s average 2 0.05", name="mean")}
    fix go all vacform 3 c_mean 1e9 5 rate 3 separation 3 file events.txt
    {format_dump(4, "c_ev[*] c_mean[*]")}
    run 8"""


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("communication", ["no", "device"])
def test_deformation_stress_and_removals_match_plain_lammps(run_scripts, require_package, ranks, communication):
    require_package("KOKKOS")
    actual, expected = (
        run_scripts({"script": SCRIPT}, ranks, LAMMPS_ARGUMENTS=arguments)["script"]
        for arguments in (f"-k on -sf kk -pk kokkos newton on neigh half comm {communication}", "")
    )
    assert "meam/kk" in actual.log
    frames = actual.assert_matches_python(MEAM_MODEL)
    assert len(frames) == 3 and len(frames[-1]) < len(frames[1]) < len(frames[0])
    for frame, expected_frame in zip(frames, expected.read_frames(), strict=True):
        for name, tolerance in ("c_mean[1]", 1e-4), ("c_mean[2]", 1):
            np.testing.assert_allclose(
                get_column(frame, name), get_column(expected_frame, name), atol=tolerance, rtol=0
            )
    actual_events, expected_events = (np.loadtxt(result.directory / "events.txt") for result in (actual, expected))
    np.testing.assert_allclose(actual_events, expected_events, atol=1e-4, rtol=0)
