"""Direct relaxations with LAMMPS: data sets from a recipe or from imported labels, and the validation of a model."""

from vacform.labelling.active_learning import recipe_for_frames
from vacform.labelling.direct import compute_removal_energies
from vacform.labelling.importing import import_labels
from vacform.labelling.recipe import Recipe, read_recipe
from vacform.labelling.run import label
from vacform.labelling.validation import validate
from vacform.labelling.validation_report import ValidationReport

__all__ = [
    "Recipe",
    "ValidationReport",
    "compute_removal_energies",
    "import_labels",
    "label",
    "read_recipe",
    "recipe_for_frames",
    "validate",
]
