"""Crystal prototypes, the mapping of atoms to sites, chemical order and symmetry."""
