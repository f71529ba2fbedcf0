"""The recipe that labels the sites of molecular dynamics frames at which a model's uncertainty is highest."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vacform.errors import VacformError
from vacform.inference.registry import load_native_model
from vacform.labelling.recipe import Recipe, parse_recipe
from vacform.support.files import get_base_name


def recipe_for_frames(paths: Sequence[str | os.PathLike[str]], model: str | os.PathLike[str], **keys: Any) -> Recipe:
    """Create a recipe for the most uncertain sites of frames, with the potential and crystal of a model's labels.

    The potential's files are searched in the working directory, `LAMMPS_POTENTIALS` and LAMMPS's own potentials.

    Args:
        paths: Structure files with molecular dynamics frames.
        model: The name or path of the vacancy model that selects the sites.
        **keys: Further keys of the `[[cells]]` table, such as `temperature_K`, `sites`, `every` and `types`.

    Returns:
        A recipe for `label`.
    """
    provenance = load_native_model(model).card.get("provenance", {})
    if not provenance.get("potential"):
        raise VacformError(
            f"the model {model} was not trained on the labels of one LAMMPS potential, so the potential for new labels "
            "is unknown: write a recipe with `frames` and `select_with`"
        )
    manifest = provenance["data"][0]
    values = {key: manifest["recipe"][key] for key in ("elements", "potential", "crystal")}
    # All files form one group, because each group is split separately and LAMMPS often writes one file per frame.
    values["cells"] = [{"frames": [os.fspath(path) for path in paths], "select_with": os.fspath(model), **keys}]
    recipe = parse_recipe(values, "the recipe for the frames", Path(), get_base_name(paths[0]))
    for name, expected in manifest["sha256"].items():
        if (actual := recipe.potential.checksums.get(name, expected)) != expected:
            raise VacformError(
                f"the file {name} has SHA-256 {actual}, but the model {model} was labelled with {expected}: "
                "put the original file in the working directory"
            )
    return recipe
