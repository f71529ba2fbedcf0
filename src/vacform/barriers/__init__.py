"""Migration barriers of vacancies on a lattice. See docs/reference/barriers.md."""
