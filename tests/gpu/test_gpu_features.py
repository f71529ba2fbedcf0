"""Features built on the device, and read by torch through DLPack, against the CPU's."""

import numpy as np
import pytest
import reference_geometry as reference

from vacform.features import FeatureBuilder, periodic_images

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("to_device")

TABLES = {"basis": reference.make_radial_basis(41, 10), "shell_basis": reference.make_radial_basis(21, 4)}
SPECS = {
    "two-hop": ("two-hop", reference.TWO_HOP, TABLES),
    "two-hop to l = 3": ("two-hop", reference.TWO_HOP | {"degree": 3}, TABLES),
    "deepsets": ("deepsets", reference.DEEPSETS, {}),
    "deepsets with F": ("deepsets", reference.DEEPSETS, {"deformation": np.diag([1.1, 1, 0.95])}),
}


def make_binned_builder(spec, atoms, device):
    architecture, geometry, options = SPECS[spec]
    builder = FeatureBuilder(architecture, geometry, 4, device=device, **options)
    positions, owner = periodic_images(atoms.positions, atoms.cell, atoms.pbc, geometry["cutoff"])
    builder.bin(positions, reference.get_species(atoms)[owner], len(atoms))
    return builder


def sort_neighbours(features):
    """Each device lists an atom's neighbours in its own order."""
    key = features["shell_index"] if "shell_index" in features else features["neighbour_features"][..., 0]
    rows, order = np.arange(len(key))[:, None], key.argsort(axis=1)
    return {
        name: array[rows, order] if name.startswith(("shell_", "neighbour_")) else array
        for name, array in features.items()
    }


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("scale", [1, 0.7])
def test_features_match_the_cpu(spec, scale, device):
    atoms = reference.build_crystal(4)
    atoms.symbols[9] = "X"
    atoms.pbc = [True, True, False]
    atoms.set_cell(atoms.cell * scale, scale_atoms=True)
    on_device, on_cpu = make_binned_builder(spec, atoms, device), make_binned_builder(spec, atoms, "cpu")
    for sites in (np.arange(0, 256, 5), [255, 9, 9, 0], []):
        actual = {name: torch.from_dlpack(array).cpu().numpy() for name, array in on_device.compute_rows(sites).items()}
        actual, expected = sort_neighbours(actual), sort_neighbours(on_cpu.compute_rows(sites))
        assert actual.keys() == expected.keys()
        for name, array in expected.items():
            assert actual[name].dtype == array.dtype
            np.testing.assert_allclose(actual[name] * 1.0, array * 1.0, atol=2e-5, err_msg=name)


def test_tensors_share_the_builders_memory_and_outlive_it(device):
    builder = make_binned_builder("deepsets", reference.build_crystal(), device)
    array = builder.compute_rows(np.arange(50))["invariants"]
    tensor = torch.from_dlpack(array)
    assert tensor.is_cuda == (device != "emulated") and torch.from_dlpack(array).data_ptr() == tensor.data_ptr()
    before = tensor.clone()
    del array
    later = torch.from_dlpack(builder.compute_rows(np.arange(50, 100))["invariants"])
    address = later.data_ptr()
    del later
    assert (
        torch.from_dlpack(builder.compute_rows(np.arange(50))["invariants"]).data_ptr() == address != tensor.data_ptr()
    )
    del builder
    assert torch.equal(tensor, before)
