"""Lattice energies: the relaxed energy of a cell from its decoration. See docs/reference/lattice-energies.md."""
