"""An approximate Hessian of a relaxed cell: harmonic bonds between near neighbours, fitted to the potential's forces.

With its inverse as preconditioner, a relaxation converges in three or four force evaluations, where conjugate gradients
needs dozens. It affects only the convergence rate, not the minimum.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import eigsh
from scipy.spatial import KDTree

from vacform.features import neighbour_pairs
from vacform.labelling.engine import Engine

_CUTOFF = 1.55  # in nearest-neighbour distances: two shells of FCC, HCP or BCC
_MAX_DENSE_ATOMS = 1200  # the dense inverse needs memory quadratic in the atom count
_PROBE_COUNT = 2
_LANCZOS_STEPS = 30
_MIN_RELATIVE_STIFFNESS = 0.02  # the lower bound on a corrected mode's stiffness, relative to the harmonic model's
_CHEBYSHEV_DEGREE = 12

# The bonds of `create_bond_solver`.
BOND_CUTOFF = 1.3  # in nearest-neighbour distances
_BOND_EXPONENT = -8  # of a bond's length, in its stiffness
# Relative to the longitudinal stiffness of a bond of unit length.
_TRANSVERSE_STIFFNESS, _ON_SITE_STIFFNESS = 0.02, 0.05
_CLUSTER_DEGREE_PER_RADIUS = 1.6

Solver = Callable[[np.ndarray], np.ndarray]  # maps forces to displacements
Bonds = tuple[np.ndarray, np.ndarray, np.ndarray]  # the two atom indices and the 3 x 3 stiffness matrix of each bond


class HarmonicPreconditioner:
    def __init__(
        self, engine: Engine, cell_matrix: np.ndarray, positions: np.ndarray, species: np.ndarray, spacing: float
    ) -> None:
        """Fit the bonds of the cell that `engine` has loaded. `spacing` is its nearest-neighbour distance."""
        self._atom_count = len(positions)
        self._inverse: np.ndarray | None = None
        self._modes: tuple[np.ndarray, np.ndarray] | None = None
        first, second, vectors = neighbour_pairs(positions, cell_matrix, (True, True, True), _CUTOFF * spacing)
        order = np.lexsort((second, first))
        self._first, self._second, vectors = first[order], second[order], vectors[order]
        self._row_starts = np.searchsorted(self._first, np.arange(self._atom_count + 1))
        lengths = np.linalg.norm(vectors, axis=1)
        self._directions = vectors / lengths[:, None]
        basis = _compute_bond_basis(lengths / spacing, species, self._first, self._second)
        stiffnesses = self._fit_stiffnesses(engine, positions, basis)
        # Under strain the fitted Hessian can be indefinite. Negative stiffnesses are then damped until it factorises.
        for damping in (0.0, 0.5, 1.0):
            self._blocks = self._build_bond_blocks(*(np.where(k < 0, (1 - damping) * k, k) for k in stiffnesses))
            if self._factorise_hessian():
                break

    def correct_modes(self, engine: Engine, positions: np.ndarray) -> None:
        """Correct the modes with the largest stiffness error, such as the glide of a dislocation.

        Lanczos iteration finds them, with Hessian-vector products from finite differences of the forces.
        """
        reference_forces = engine.evaluate_forces(positions).forces.ravel()
        force = np.random.default_rng(0).normal(size=reference_forces.shape)
        forces, displacements, responses = np.zeros((3, _LANCZOS_STEPS, len(reference_forces)))
        for step in range(_LANCZOS_STEPS):
            force = (force.reshape(-1, 3) - force.reshape(-1, 3).mean(axis=0)).ravel()
            for _ in range(2):
                force = force - (displacements @ force) @ forces
            displacement = self.solve_displacements(force).ravel()
            norm = np.sqrt(displacement @ force)
            forces[step], displacements[step] = force / norm, displacement / norm
            epsilon = 1e-3 / np.abs(displacements[step]).max()
            perturbed = engine.evaluate_forces(positions + epsilon * displacements[step].reshape(-1, 3))
            force = (reference_forces - perturbed.forces.ravel()) / epsilon
            responses[step] = force
        stiffness, eigenvectors = np.linalg.eigh((displacements @ responses.T + responses @ displacements.T) / 2)
        modes = (eigenvectors.T @ displacements).astype(np.float32)
        weights = (1 / np.maximum(stiffness, _MIN_RELATIVE_STIFFNESS) - 1).astype(np.float32)
        if self._inverse is None:
            self._modes = (modes, weights)
        else:
            self._inverse += (modes.T * weights) @ modes

    def solve_displacements(self, forces: np.ndarray) -> np.ndarray:
        """The `Solver` for the cell with all atoms."""
        flat = forces.ravel().astype(np.float32)
        if self._inverse is None:
            displacements = _run_chebyshev_iteration(self._hessian, flat, self._max_eigenvalue, _CHEBYSHEV_DEGREE)
        else:
            displacements = linalg.blas.ssymv(1.0, self._inverse.T, flat)
        if self._modes is not None:
            modes, weights = self._modes
            displacements = displacements + (weights * (modes @ flat)) @ modes
        return np.asarray(displacements.reshape(-1, 3), np.float64)

    def get_bonds(self, atoms: Sequence[int]) -> Bonds:
        """Return the bonds to remove with these atoms. 5% of each stiffness remains, to keep the Hessian regular."""
        rows = np.concatenate([np.arange(self._row_starts[atom], self._row_starts[atom + 1]) for atom in atoms])
        rows = rows[(self._first[rows] < self._second[rows]) | ~np.isin(self._second[rows], atoms)]
        return self._first[rows], self._second[rows], 0.95 * self._blocks[rows]

    def create_solver(self, vacancies: Sequence[int], removed_bonds: Bonds | None) -> Solver:
        """Return a solver that holds `vacancies` fixed, without `removed_bonds`. A negative stiffness adds a bond."""
        inverse = self._inverse
        if inverse is None or removed_bonds is None:
            is_present = np.isin(np.arange(self._atom_count), vacancies, invert=True)[:, None]
            return lambda forces: self.solve_displacements(forces) * is_present
        # Removing bonds is a low-rank update, so the Woodbury identity corrects the inverse.
        first, second, count = removed_bonds[0], removed_bonds[1], len(removed_bonds[0])
        starts, ends = ((3 * atoms[:, None] + np.arange(3)).ravel() for atoms in (first, second))
        response = inverse[ends] - inverse[starts]
        blocks = np.zeros((count, 3, count, 3), np.float32)
        blocks[np.arange(count), :, np.arange(count)] = removed_bonds[2]
        stiffness = blocks.reshape(len(ends), -1)
        coupling = np.ascontiguousarray(response[:, ends] - response[:, starts])
        factors, pivots, _ = linalg.lapack.sgetrf(np.eye(len(ends), dtype=np.float32) - stiffness @ coupling)

        def solve_updated_system(forces: np.ndarray) -> np.ndarray:
            uncorrected = self.solve_displacements(forces)
            stretch = (uncorrected[second] - uncorrected[first]).ravel().astype(np.float32)
            bond_forces = linalg.lapack.sgetrs(factors, pivots, stiffness @ stretch)[0]
            displacements = uncorrected + (bond_forces @ response).reshape(-1, 3)
            displacements[list(vacancies)] = 0.0
            return np.asarray(displacements)

        return solve_updated_system

    def _fit_stiffnesses(
        self, engine: Engine, positions: np.ndarray, basis: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fit each bond's longitudinal and transverse stiffness to the forces after random displacements."""
        random = np.random.default_rng(0)
        bond_indices = np.arange(len(self._first))
        reference_forces = engine.evaluate_forces(positions).forces
        design, targets = [], []
        for _ in range(_PROBE_COUNT):
            probe = random.normal(scale=0.002, size=positions.shape)
            stretch = probe[self._second] - probe[self._first]
            longitudinal = self._directions * np.einsum("bi,bi->b", stretch, self._directions)[:, None]
            forces = engine.evaluate_forces(positions + probe).forces - reference_forces
            for axis in range(3):
                sums = [
                    sparse.csr_array((component[:, axis], bond_indices, self._row_starts)) @ basis
                    for component in (longitudinal, stretch - longitudinal)
                ]
                design.append(np.hstack(sums))
                targets.append(forces[:, axis])
        matrix = np.vstack(design)
        normal = matrix.T @ matrix
        ridge = 1e-7 * np.trace(normal) * np.eye(len(normal))
        weights = np.linalg.solve(normal + ridge, matrix.T @ np.concatenate(targets)).reshape(2, -1)
        return basis @ weights[0], basis @ weights[1]

    def _build_bond_blocks(self, longitudinal: np.ndarray, transverse: np.ndarray) -> np.ndarray:
        projector = self._directions[:, :, None] * self._directions[:, None, :]
        blocks = (longitudinal - transverse)[:, None, None] * projector + transverse[:, None, None] * np.eye(3)
        return np.asarray(blocks)

    def _factorise_hessian(self) -> bool:
        """Prepare the dense inverse or the sparse iteration. Returns False if the Cholesky factorisation fails."""
        size = 3 * self._atom_count
        diagonal_blocks = np.zeros((self._atom_count, 3, 3))
        np.add.at(diagonal_blocks, self._first, self._blocks)
        diagonal_blocks += 0.01 * np.eye(3)  # eV/Å²: regularises the three translational modes
        indices = np.arange(self._atom_count + 1)
        hessian = sparse.bsr_array((diagonal_blocks, indices[:-1], indices), shape=(size, size)) - sparse.bsr_array(
            (self._blocks, self._second, self._row_starts), shape=(size, size)
        )
        if self._atom_count > _MAX_DENSE_ATOMS:
            self._hessian = hessian.astype(np.float32)
            probe = np.random.default_rng(0).normal(size=size).astype(np.float32)
            self._max_eigenvalue = 1.1 * float(eigsh(self._hessian, 1, which="LA", v0=probe, tol=1e-2)[0][0])
            return True
        factor, failed = linalg.lapack.spotrf(hessian.toarray().astype(np.float32).T, overwrite_a=True)
        if failed:
            return False
        upper = linalg.lapack.spotri(factor, overwrite_c=True)[0]
        self._inverse = np.ascontiguousarray(upper + np.triu(upper, 1).T)
        return True


def create_cluster_solver(positions: np.ndarray, free_count: int, free_radius: float, stiffness: float) -> Solver:
    """Return `create_bond_solver` for a cluster whose atom 0 has no bonds, and which is free within `free_radius`."""
    pairs = KDTree(positions, balanced_tree=False).query_pairs(BOND_CUTOFF, output_type="ndarray")
    first, second = np.concatenate([pairs, pairs[:, ::-1]]).T
    bonds = np.flatnonzero((first < free_count) & (second > 0))
    bonds = bonds[np.argsort(first[bonds].astype(np.uint16), kind="stable")]  # a radix sort, for 16-bit keys
    first, second = first[bonds], second[bonds]
    vectors = positions[second] - positions[first]
    second[first == 0] = free_count  # a frozen atom, so that atom 0 keeps its stiffness without any coupling
    degree = round(_CLUSTER_DEGREE_PER_RADIUS * free_radius)
    return create_bond_solver((first, second, vectors), free_count, stiffness, degree)


def create_bond_solver(
    pairs: tuple[np.ndarray, ...], free_count: int, stiffness: float, degree: int = _CHEBYSHEV_DEGREE
) -> Solver:
    """Return a solver for the first `free_count` atoms, with the others frozen, from bonds that are not fitted.

    `pairs` are the free atoms' `neighbour_pairs` within BOND_CUTOFF, in nearest-neighbour distances. `stiffness` is
    that of a bond of unit length, in eV/Å². Fitting would cost more force evaluations than one relaxation saves.
    """
    first, second, vectors, rows = *pairs[:2], pairs[2].astype(np.float32), np.arange(free_count + 1)
    squares = np.einsum("bi,bi->b", vectors, vectors)
    stiffnesses = np.maximum(squares, 0.7) ** (_BOND_EXPONENT / 2)
    blocks = np.einsum("bi,bj->bij", vectors * (stiffnesses / squares)[:, None], vectors)
    blocks.reshape(-1, 9)[:, ::4] += _TRANSVERSE_STIFFNESS * stiffnesses[:, None]
    diagonal = np.stack([np.bincount(first, column, free_count) for column in blocks.reshape(-1, 9).T], axis=1)
    inverse_diagonal = np.linalg.inv(diagonal.reshape(-1, 3, 3) + _ON_SITE_STIFFNESS * np.eye(3))
    # Block Jacobi scaling gives the matrix a unit diagonal, and eigenvalues below 2.
    is_coupling = second < free_count
    starts = np.searchsorted(first[is_coupling], rows)
    couplings = -inverse_diagonal.astype(np.float32)[first[is_coupling]] @ blocks[is_coupling]
    data = np.insert(couplings, starts[:-1], np.eye(3), axis=0)
    columns = np.insert(second[is_coupling], starts[:-1], rows[:-1])
    matrix = sparse.bsr_array((data, columns, starts + rows), shape=(3 * free_count,) * 2).tocsr()

    def solve_displacements(forces: np.ndarray) -> np.ndarray:
        scaled = np.einsum("aij,aj->ai", inverse_diagonal, forces).astype(np.float32).ravel()
        return _run_chebyshev_iteration(matrix, scaled, 2.0, degree).reshape(-1, 3).astype(float) / stiffness

    return solve_displacements


def _run_chebyshev_iteration(
    matrix: sparse.sparray, vector: np.ndarray, max_eigenvalue: float, degree: int
) -> np.ndarray:
    """Apply a positive definite polynomial approximation of the inverse of `matrix`, at a cost linear in its size."""
    min_eigenvalue = max_eigenvalue / degree**2
    centre, half_width = (max_eigenvalue + min_eigenvalue) / 2, (max_eigenvalue - min_eigenvalue) / 2
    ratio = half_width / centre
    solution = step = vector / centre
    for _ in range(degree):
        vector = vector - matrix @ step
        previous, ratio = ratio, 1 / (2 * centre / half_width - ratio)
        step = ratio * previous * step + 2 * ratio / half_width * vector
        solution = solution + step
    return solution


def _compute_bond_basis(lengths: np.ndarray, species: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Stiffness is piecewise linear in the bond length, plus a linear term per species pair in the first shell."""
    knots = np.linspace(0.85, _CUTOFF, 8)
    common = np.stack([np.interp(lengths, knots, unit) for unit in np.eye(len(knots))], axis=1)
    low, high = np.minimum(species[first], species[second]), np.maximum(species[first], species[second])
    pair_indices = np.unique(high * (high + 1) // 2 + low, return_inverse=True)[1]
    first_shell = np.eye(pair_indices.max() + 1)[pair_indices] * np.clip((1.25 - lengths) / 0.2, 0, 1)[:, None]
    return np.hstack([common, first_shell, first_shell * (10 * (lengths - 1))[:, None]])
