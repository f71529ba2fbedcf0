"""The three kinds of model (vacancy, barrier and lattice energy) and their files."""
