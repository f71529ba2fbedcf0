"""Infrastructure without physics: files, locks, MPI, plots and text tables."""
