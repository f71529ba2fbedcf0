"""Builders of hosts with a plane normal to z: stacking faults, surfaces, grain boundaries, dislocations and shocks."""

import numpy as np

from vacform.config.hosts import BoundaryTable, DislocationsTable, FaultsTable, Plane, ShockTable, SurfaceTable
from vacform.config.validation import create_value_error
from vacform.labelling.crystal import MIN_BLOCK_WIDTH, VACUUM_THICKNESS, Crystal, merge_close_atoms
from vacform.labelling.defects.specification import DefectBuilder, DefectSpecification, Shock

_LAYER_SPACING = np.sqrt(2 / 3)  # between close-packed planes, in nearest-neighbour distances

_CUBIC_SURFACES = ((1, 1, 1), (1, 0, 0), (1, 1, 0), (2, 1, 1), (1, 1, 1), (1, 0, 0), (3, 1, 0), (2, 2, 1), (3, 1, 1))
_HCP_SURFACES = ((0, 0, 1), (1, 0, 0), (1, 1, 0), (1, 0, 1))
_TILT_PLANES = ((2, 1, 0), (3, 1, 0), (3, 1, 1), (2, 1, 1), (2, 2, 1), (4, 1, 1), (3, 2, 1), (5, 1, 0), (3, 3, 1))
# The plane of a twist boundary, and its in-plane cell vectors in lattice constants: a square or a 60° rhombus.
_TWISTS = {
    "100 sigma 5": ((0, 0, 1), [[4, 2, 0], [-2, 4, 0]]),
    "100 sigma 13": ((0, 0, 1), [[3, 2, 0], [-2, 3, 0]]),
    "111 sigma 7": ((1, 1, 1), [[3, -2, -1], [2, 1, -3]]),
}
# The line vector and one period normal to it, in the (111) plane and in lattice constants, for b = [1 -1 0]/2.
_DISLOCATIONS = {
    "edge": ([1.5, 1.5, -3], [0.5, -0.5, 0]),
    "screw": ([2.5, -2.5, 0], [0.5, 0.5, -1]),
    "mixed": ([2.5, 0, -2.5], [0.5, -1, 0.5]),
}


def create_stacking_fault_builder(table: FaultsTable, crystal: Crystal, location: str) -> DefectBuilder:
    """Cycles through an intrinsic fault, a pair of twins, an extrinsic fault, an HCP band and random stacking."""
    block = crystal.build_block((1, 1, 1), table.atoms, face=np.array([[2.5, -2.5, 0], [2.5, 0, -2.5]]))
    layer_indices = np.round(block.positions[:, 2] / _LAYER_SPACING).astype(int)
    layer_count = round(block.cell_matrix[2, 2] / _LAYER_SPACING)
    shockley_partial = block.orientation @ np.array([1, 1, -2]) / np.sqrt(18)  # shifts an FCC layer to its HCP position

    def build_stacking_faults(cell_index: int, random: np.random.Generator) -> DefectSpecification:
        slipped_layers = [
            np.arange(1),
            np.arange(random.integers(3, layer_count // 2 + 1)),
            np.arange(2),
            2 * np.arange(random.integers(2, layer_count // 2 + 1)),
            random.permutation(layer_count)[: random.integers(2, layer_count // 2 + 1)],
        ][cell_index % 5]
        cell_matrix = block.cell_matrix.copy()
        cell_matrix[2] += len(slipped_layers) * shockley_partial
        shifts = np.outer((layer_indices[:, None] > slipped_layers).sum(axis=1), shockley_partial)
        return DefectSpecification(cell_matrix, block.positions + shifts, block.orientation, "shape")

    return build_stacking_faults


def create_surface_builder(table: SurfaceTable, crystal: Crystal, location: str) -> DefectBuilder:
    """Builds slabs. With probability 0.5, part of the top layer is removed, which creates steps, kinks and islands."""
    planes = table.planes or (_HCP_SURFACES if crystal.prototype.name == "hcp" else _CUBIC_SURFACES)

    def build_slab(cell_index: int, random: np.random.Generator) -> DefectSpecification:
        block = crystal.build_block(planes[cell_index % len(planes)], table.atoms)
        positions = block.positions
        if random.random() < 0.5:
            phases = 2 * np.pi * (positions @ np.linalg.inv(block.cell_matrix)[:, :2] + random.random(2))
            height_field = np.cos(phases) @ random.dirichlet([1, 1])
            is_top_layer = positions[:, 2] > positions[:, 2].max() - 0.45
            positions = positions[~(is_top_layer & (height_field > random.uniform(-0.6, 0.6)))]
        cell_matrix = np.array([*block.cell_matrix[:2], [0, 0, block.cell_matrix[2, 2] + VACUUM_THICKNESS]])
        return DefectSpecification(cell_matrix, positions, block.orientation, "slab")

    return build_slab


def create_boundary_builder(table: BoundaryTable, crystal: Crystal, location: str) -> DefectBuilder:
    """Builds a grain and its mirror image, with a random translation along the two boundaries between them."""
    use_defaults = table.planes is None and table.twists is None
    planes = _TILT_PLANES if use_defaults else table.planes or ()
    if any(map(_is_mirror_plane, planes)):
        expected = "planes that are not mirror planes of the crystal, as (100) and (110) are"
        raise create_value_error(location, "planes", expected, [list(plane) for plane in planes])
    variants: list[tuple[Plane, np.ndarray | None]] = [(plane, None) for plane in planes]
    twists = [_TWISTS[name] for name in (_TWISTS if use_defaults else table.twists or ())]
    variants += [(plane, np.array(face)) for plane, face in twists]
    if not variants:
        raise create_value_error(location, "twists", f"one or more of {', '.join(_TWISTS)}", [])

    def build_bicrystal(cell_index: int, random: np.random.Generator) -> DefectSpecification:
        plane, face = variants[cell_index % len(variants)]
        if face is not None and crystal.prototype.constant * np.linalg.norm(face[0]) < MIN_BLOCK_WIDTH:
            face = 2 * face
        grain = crystal.build_block(plane, table.atoms // 2, face=face)
        height = grain.cell_matrix[2, 2]
        # Reflection in the boundary plane gives a symmetric tilt boundary, and in a normal plane a twist boundary.
        image = grain.positions * ([1, 1, -1] if face is None else [1, -1, 1])
        image[:, 2] += height - image[:, 2].min() + 0.1
        cell_matrix = np.array([*grain.cell_matrix[:2], [0, 0, 2 * height + 0.2]])
        positions = np.vstack([grain.positions, image + random.random(2) @ cell_matrix[:2]])
        positions = merge_close_atoms(cell_matrix, positions, random.uniform(0.55, 0.75))
        return DefectSpecification(cell_matrix, positions, grain.orientation, "shape")

    return build_bicrystal


def create_dislocation_builder(table: DislocationsTable, crystal: Crystal, location: str) -> DefectBuilder:
    """Builds two opposite dislocations on (111) planes half a cell apart, which dissociate during relaxation.

    The period of the cell's upper half is one Burgers vector b longer than that of the lower half. Straining both to
    their mean period leaves a misfit of +b and -b in the two planes between them.
    """
    layer_count = 2 * max(4, round(np.sqrt(table.atoms / 32)))

    def build_dipole(cell_index: int, random: np.random.Generator) -> DefectSpecification:
        line, period = np.array(_DISLOCATIONS[table.characters[cell_index % len(table.characters)]])
        atoms_per_period = np.linalg.norm(np.cross(line, period)) * 4 / np.sqrt(3)
        min_periods = np.ceil(1.5 * MIN_BLOCK_WIDTH / np.linalg.norm(period))
        glide_vector = period * max(round(table.atoms / layer_count / atoms_per_period), min_periods)
        faces = [np.array([line, glide_vector + extra]) for extra in ([0, 0, 0], [0.5, -0.5, 0])]
        atom_counts = [round(layer_count * np.linalg.norm(np.cross(*face)) * 4 / np.sqrt(3)) for face in faces]
        lower, upper = (
            crystal.build_block((1, 1, 1), n, face=face) for n, face in zip(atom_counts, faces, strict=True)
        )
        mean_face = (lower.cell_matrix[:2, :2] + upper.cell_matrix[:2, :2]) / 2
        strains = [np.linalg.solve(half.cell_matrix[:2, :2], mean_face) for half in (lower, upper)]
        halves = []
        for is_upper, (half, strain) in enumerate(zip((lower, upper), strains, strict=True)):
            positions = half.positions[(half.positions[:, 2] > (layer_count / 2 - 0.5) * _LAYER_SPACING) == is_upper]
            halves.append(np.column_stack([positions[:, :2] @ strain, positions[:, 2]]))
        cell_matrix = np.zeros((3, 3))
        cell_matrix[:2, :2] = mean_face
        cell_matrix[2] = [*lower.cell_matrix[2, :2] @ strains[0], layer_count * _LAYER_SPACING]
        # Slip by a fraction of b moves one dislocation by that fraction of the period along its glide plane.
        cell_matrix[2] += random.random() * (upper.cell_matrix[1] - lower.cell_matrix[1])
        return DefectSpecification(cell_matrix, np.vstack(halves), lower.orientation, "shape")

    return build_dipole


def create_shock_builder(table: ShockTable, crystal: Crystal, location: str) -> DefectBuilder:
    """Builds a perfect block, with the compression that creates its defects."""

    def build_shock_cell(cell_index: int, random: np.random.Generator) -> DefectSpecification:
        shock = Shock(random.uniform(*table.volume_ratio), round(random.uniform(*table.shock_temperature_K)))
        width = np.cbrt(table.atoms * crystal.prototype.atomic_volume * shock.volume_ratio) * random.uniform(0.85, 1.05)
        plane = table.planes[cell_index % len(table.planes)]
        # In most periodic cells, one slip plane wraps through all atoms, so an isolated stacking fault cannot form.
        block = crystal.build_block(plane, table.atoms, width, slip_plane_count=int(random.integers(5, 10)))
        return DefectSpecification(block.cell_matrix, block.positions, block.orientation, shock=shock)

    return build_shock_cell


def _is_mirror_plane(plane: Plane) -> bool:
    """Whether `plane` is of the type {100} or {110}."""
    low, middle, high = sorted(map(abs, plane))
    return low == 0 and middle in (0, high)
