"""`make test-ovito`: the modifier in the real OVITO, on files that OVITO reads itself."""

import re
from importlib.metadata import entry_points
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ovito.io import export_file, import_file
from ovito.modifiers import ComputePropertyModifier, ExpressionSelectionModifier, HistogramModifier, ReplicateModifier
from reference_networks import RemovalTwoHop

import vacform
from vacform.structures import Frame, open_frame_writer, read_frames

TYPE_ELEMENTS = ["Fe", "Ni", "Cr", "Co"]


@pytest.fixture(scope="module")
def modifier():
    """The modifier class, loaded through its entry point as in OVITO Pro."""
    return entry_points(group="OVITO.Modifier")["Vacancy formation energy"].load()


@pytest.fixture
def slab(alloy):
    """A sheared slab with a displaced atom, which exposes a transposed cell matrix and has unanswered sites."""
    atoms = alloy(4, rattle=0.05)
    atoms.set_cell(atoms.cell.array @ [[1, 0, 0], [0.03, 1, 0], [0, 0.02, 1]], scale_atoms=True)
    atoms.pbc = [True, True, False]
    atoms.positions[100] += [1.2, 1.2, 0]
    return atoms


def write_numeric_dump(path, *frames):
    with open_frame_writer(path) as write:
        for atoms in frames:
            atoms = atoms.copy()
            atoms.arrays["type"] = np.array([TYPE_ELEMENTS.index(symbol) + 1 for symbol in atoms.symbols])
            write(Frame(atoms))
    path.write_text(re.sub(r" (element|Fe|Ni|Cr|Co)$", "", path.read_text(), flags=re.MULTILINE))
    return path


def compute_pipeline(path, *modifiers, frame=0):
    pipeline = import_file(str(path))
    pipeline.modifiers.extend(modifiers)
    return pipeline.compute(frame)


def test_named_types_need_no_parameter(modifier, slab, tmp_path):
    ase.io.write(tmp_path / "slab.xyz", slab)
    data, sites = compute_pipeline(tmp_path / "slab.xyz", modifier()), vacform.load("CoCrFeNi").predict(slab)
    assert 0 < sites.answered.sum() < len(slab)
    np.testing.assert_array_equal(data.particles["vacancy_answered"], sites.answered)
    np.testing.assert_allclose(data.particles["vacancy_formation_energy"], sites.energy, atol=1e-4)
    assert data.attributes["vacform.unanswered"] == (~sites.answered).sum()
    assert data.attributes["vacform.mean_energy"] == pytest.approx(np.nanmean(sites.energy), abs=1e-4)
    assert "vacancy_formation_enthalpy" not in data.particles


def test_every_frame_of_a_numeric_dump_is_predicted(modifier, alloy, slab, tmp_path):
    frames = [alloy(3, seed=1), slab]
    path = write_numeric_dump(tmp_path / "run.dump", *frames)
    for index, atoms in enumerate(frames):
        data = compute_pipeline(path, modifier(elements="Fe, Ni Cr Co", enthalpy=True, pressure_GPa=5), frame=index)
        expected = vacform.load("CoCrFeNi").predict(atoms).enthalpy(pressure_GPa=5)
        np.testing.assert_allclose(data.particles["vacancy_formation_enthalpy"], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "does not name their elements: pass the modifier's `elements`"),
        ({"elements": "Fe Ni Cr Mn"}, "Mn is not in the model"),
        ({"elements": "Fe Ni Cr Co", "model": "none"}, "CoCrFeNi"),
        ({"elements": "Fe Ni Cr Co", "chemical_potentials": "Co -4.4"}, "ELEMENT=NUMBER"),
        ({"elements": "Fe Ni Cr Co", "pressure_property": "Position"}, "must be a scalar property"),
    ],
)
def test_invalid_parameters_are_rejected(modifier, slab, tmp_path, parameters, message):
    with pytest.raises(Exception, match=message):
        compute_pipeline(write_numeric_dump(tmp_path / "run.dump", slab), modifier(**parameters))


def test_reference_and_removal_outputs_match_python(modifier, cli, alloy, tmp_path):
    atoms, model_path = alloy(3, rattle=0.03), str(RemovalTwoHop().save(tmp_path))
    ase.io.write(tmp_path / "in.xyz", atoms)
    model, potentials = vacform.load(model_path), {"Co": -4.4, "Cr": -4.2, "Fe": -4.3, "Ni": -4.5}
    pressure = ComputePropertyModifier(output_property="P", expressions=["Position.Z"])
    for parameters, options, pressure_GPa in (
        ({}, {}, 0),
        ({"reference": "local"}, {"reference": "local"}, 0),
        ({"chemical_potentials": "Co=-4.4, Cr=-4.2 Fe=-4.3 Ni=-4.5"}, {"chemical_potentials": potentials}, 0),
        ({"pressure_property": "P"}, {"reference": "local"}, atoms.positions[:, 2]),
    ):
        data = compute_pipeline(tmp_path / "in.xyz", pressure, modifier(model=model_path, occupancy=True, **parameters))
        sites = model.predict(atoms, **options)
        assert data.attributes["vacform.reference"] == sites.reference
        np.testing.assert_allclose(data.particles["vacancy_formation_energy"], sites.energy, atol=1e-4)
        expected = sites.occupancy(temperature_K=300, pressure_GPa=pressure_GPa)
        np.testing.assert_allclose(data.particles["vacancy_occupancy"], expected, rtol=1e-2)

    sites = model.predict(atoms)
    for name in "out.extxyz", "out.dump":
        cli("predict", tmp_path / "in.xyz", "-m", model_path, "-p", 0, "-T", 300, "-o", tmp_path / name)
        particles = compute_pipeline(tmp_path / name).particles
        np.testing.assert_allclose(particles["vacancy_removal_energy"], sites.removal_energy, atol=1e-4)
        np.testing.assert_allclose(particles["vacancy_stability"], sites.stability, atol=1e-4)
        expected = sites.occupancy(temperature_K=300, pressure_GPa=0)
        np.testing.assert_allclose(particles["vacancy_occupancy"], expected, rtol=1e-2)


def test_modifier_composes_with_other_modifiers(modifier, slab, tmp_path):
    ase.io.write(tmp_path / "slab.xyz", slab)
    select = ExpressionSelectionModifier(expression="vacancy_answered")
    histogram = HistogramModifier(property="vacancy_formation_energy", only_selected=True)
    data = compute_pipeline(tmp_path / "slab.xyz", ReplicateModifier(num_x=2), modifier(), select, histogram)
    answered = vacform.load("CoCrFeNi").predict(slab).answered.sum()
    assert data.tables["histogram[vacancy_formation_energy]"].y[:].sum() == 2 * answered


def test_ovito_reads_predict_output(cli, slab, tmp_path):
    ase.io.write(tmp_path / "slab.xyz", slab)
    for name in "out.extxyz", "out.dump":
        cli("predict", tmp_path / "slab.xyz", "-o", tmp_path / name)
        actual = compute_pipeline(tmp_path / name).particles["vacancy_formation_energy"]
        np.testing.assert_allclose(actual, vacform.load("CoCrFeNi").predict(slab).energy, atol=1e-4)


@pytest.mark.parametrize("name", ["out.extxyz", "out.dump", "out.dump.gz"])
def test_ovito_reads_the_elements_and_values_of_a_rotated_cell(cli, alloy, tmp_path, name):
    atoms = alloy(3, rattle=0.03)
    atoms.rotate(50, (1, 2, 3), rotate_cell=True)
    ase.io.write(tmp_path / "POSCAR", atoms)
    cli("predict", tmp_path / "POSCAR", "-e", *TYPE_ELEMENTS, "-o", tmp_path / name)
    data, model = compute_pipeline(tmp_path / name), vacform.load("CoCrFeNi")
    types = data.particles.particle_types
    symbols = [types.type_by_id(type_id).name for type_id in types]
    assert symbols == list(atoms.symbols)
    actual = ase.Atoms(symbols, data.particles.positions[:], cell=data.cell[:, :3].T, pbc=data.cell.pbc)
    expected = model.predict(atoms).energy
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(data.particles["vacancy_formation_energy"], expected, atol=1e-4)
    np.testing.assert_allclose(model.predict(actual).energy, expected, atol=1e-4)


def test_ovito_reads_kmc_trajectory(cli, alloy, tmp_path):
    ase.io.write(tmp_path / "alloy.xyz", alloy(4))
    cli("kmc", tmp_path / "alloy.xyz", "-T", 1000, "--hops", 100, "--frames", 2, "-o", tmp_path / "run")
    pipeline = import_file(str(tmp_path / "run/trajectory.extxyz"))
    types = pipeline.compute(2).particles.particle_types
    assert pipeline.num_frames == 3 and (types[:] == types.type_by_name("X").id).sum() == 1


@pytest.mark.parametrize("file_format", ["xyz", "lammps/dump", "lammps/data", "vasp"])
def test_predict_reads_ovito_output(alloy, tmp_path, file_format):
    atoms = alloy(3, rattle=0.05)
    ase.io.write(tmp_path / "in.xyz", atoms)
    columns = {"columns": ["Particle Type", "Position.X", "Position.Y", "Position.Z"]}
    options = {"xyz": columns, "lammps/dump": columns, "lammps/data": {"export_type_names": True}}.get(file_format, {})
    data = compute_pipeline(tmp_path / "in.xyz")
    export_file(data, str(tmp_path / "out"), file_format, **options)
    names = [
        particle_type.name
        for particle_type in sorted(data.particles.particle_types.types, key=lambda particle_type: particle_type.id)
    ]
    (actual,) = read_frames(tmp_path / "out", names if file_format == "lammps/dump" else None)
    model = vacform.load("CoCrFeNi")
    np.testing.assert_allclose(np.sort(model.predict(actual).energy), np.sort(model.predict(atoms).energy), atol=1e-4)


def test_manual_example_prints_the_mean_energy(slab, tmp_path, monkeypatch, capsys):
    text = (Path(__file__).parents[2] / "docs/how-to/ovito.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    write_numeric_dump(tmp_path / "run.dump", slab)
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    expected = np.nanmean(vacform.load("CoCrFeNi").predict(slab).energy)
    assert float(capsys.readouterr().out.split()[0]) == pytest.approx(expected, abs=1e-4)
