"""Lookup of interatomic potential files, which vacform does not distribute."""

import os
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from vacform.errors import VacformError


@dataclass(frozen=True)
class PublishedPotential:
    """A potential that a bundled model or recipe uses."""

    file_names: tuple[str, ...]
    citation: str
    url: str


PUBLISHED_POTENTIALS = (
    PublishedPotential(
        ("FeNiCrCoCu-heafixed.setfl",),
        "Farkas and Caro, J. Mater. Res. 33, 3218 (2018), doi:10.1557/jmr.2018.245",
        "https://www.ctcms.nist.gov/potentials/entry/2018--Farkas-D-Caro-A--Fe-Ni-Cr-Co-Cu/",
    ),
    PublishedPotential(
        ("library.meam", "CoNiCrFeMn.meam"),
        "Choi et al. (2018), doi:10.1038/s41524-017-0060-9",
        "https://www.ctcms.nist.gov/potentials/ (system Co-Ni-Cr-Fe-Mn)",
    ),
    PublishedPotential(
        ("W_Mo_Nb.adp.alloy",),
        "Starikov, Grigorev and Olsson (2024), doi:10.1016/j.commatsci.2023.112734",
        "https://www.ctcms.nist.gov/potentials/ (system W-Mo-Nb)",
    ),
    PublishedPotential(
        ("Ta-W-Nb-Mo.snapcoeff", "Ta-W-Nb-Mo.snapparam"),
        "Li, Chen, Zheng, Zuo and Ong, npj Comput. Mater. 6, 70 (2020)",
        "https://github.com/materialsvirtuallab/snap",
    ),
    PublishedPotential(
        ("library_2nn.meam", "MoCoNiVFeAlCr_2nn.meam"),
        "Wang et al., npj Comput. Mater. 9, 60 (2023), doi:10.1038/s41524-023-01010-x",
        "https://github.com/lammps/lammps/tree/stable/potentials",
    ),
)


def list_potential_directories() -> list[Path]:
    """Return the directories of `LAMMPS_POTENTIALS`, then the one that was installed with LAMMPS."""
    directories = [Path(entry) for entry in os.environ.get("LAMMPS_POTENTIALS", "").split(os.pathsep) if entry]
    # PyPI's wheel installs its data inside the package; conda and CMake install it under the prefix.
    package = find_spec("lammps")
    prefixes = [*(package and package.submodule_search_locations or ()), sys.prefix]
    installed = [Path(prefix, "share", "lammps", "potentials") for prefix in prefixes]
    return directories + [directory for directory in installed if directory.is_dir()]


def format_potential_search_path() -> str:
    """Return the value of `LAMMPS_POTENTIALS` with which `lmp` searches the same directories as vacform."""
    return os.pathsep.join(str(directory.absolute()) for directory in list_potential_directories())


def search_potential_file(name: str, directory: str | os.PathLike[str] | None = None) -> Path | None:
    """Return the first file `name` in `directory` (default: the working directory) or in a potential directory."""
    candidates = (base / name for base in (Path(directory or "."), *list_potential_directories()))
    return next(filter(os.path.isfile, candidates), None)


def find_potential_file(name: str, directory: str | os.PathLike[str] | None = None) -> Path:
    """Return the absolute path that `search_potential_file` finds, or raise an error that says how to get the file."""
    path = search_potential_file(name, directory)
    if path is None:
        raise VacformError(describe_missing_potential(name, directory))
    return path.absolute()


def get_published_potential(name: str) -> PublishedPotential | None:
    """Return the entry of `PUBLISHED_POTENTIALS` that includes the file `name`."""
    return next((entry for entry in PUBLISHED_POTENTIALS if Path(name).name in entry.file_names), None)


def describe_missing_potential(name: str, directory: str | os.PathLike[str] | None = None, credit: str = "") -> str:
    """Return the error message for a missing file. `credit` cites a potential that is not in the table."""
    directories = [Path(directory or ".").absolute(), *list_potential_directories()]
    message = f"the potential file {name} was not found in {', '.join(map(str, directories))}. "
    if published := get_published_potential(name):
        message += (
            f"It is by {published.citation}. Download {' and '.join(published.file_names)} from {published.url}. "
        )
    elif credit:
        message += f"Its source is: {credit}. "
    return message + f"Put it in {directories[0]}, or add its directory to the environment variable LAMMPS_POTENTIALS"
