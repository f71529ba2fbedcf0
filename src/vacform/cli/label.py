"""`vacform label`."""

from pathlib import Path
from typing import Any

import click

from vacform.cli.options import ListCommand
from vacform.errors import VacformError
from vacform.support.files import get_base_name
from vacform.support.mpi import get_launched_communicator, import_mpi, run_collective
lazy from vacform import labelling
lazy from vacform.dataset import DataSet


@click.command(cls=ListCommand)
@click.argument("sources", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), help="[default: runs/NAME/data]")
@click.option("-m", "--model", help="Frames: label the sites at which this model's uncertainty is highest.")
@click.option("-e", "--elements", "types", multiple=True, metavar="E1 E2 ...", help="Frames: one for each atom type.")
@click.option("--temperature", "temperature_K", type=float, help="Frames: their temperature, in K.")
@click.option("--sites", type=int, help="Frames: the number of labels per frame.  [default: 256]")
@click.option("--every", type=int, help="Frames: use every Nth frame.  [default: 1]")
@click.option("--energy-column", help="Import: the energies, in eV.  [default: vacancy_formation_energy]")
@click.option("--volume-column", help="Import: the volumes, in Å³.  [default: vacancy_formation_volume, if present]")
@click.option("--removal-energy-column", help="Import: removal energies, in eV.  [default: removal_energy, if present]")
@click.option("--stability-column", help="Import: 1 if the vacancy stayed, else 0.  [default: stability, if present]")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
def command(sources: tuple[Path, ...], output: Path | None, model: str | None, quiet: bool, **options: Any) -> None:
    """Create a data set from a RECIPE.toml, from MD frames with --model, or from labelled extended XYZ files.

    `mpirun` or `srun` shares the cells, and the sites of large frames, among ranks. The same command resumes an
    interrupted run.
    """
    keys = {key: list(value) if key == "types" else value for key, value in options.items() if value not in (None, ())}
    columns: dict[str, Any] = {key: keys.pop(key) for key in list(keys) if key.endswith("_column")}
    output = output or Path("runs", get_base_name(sources[0]), "data")
    has_recipe = any(source.suffix.lower() == ".toml" for source in sources)
    if has_recipe and (len(sources) > 1 or model or keys or columns):
        raise VacformError("a recipe must be the only input file, and takes no Frames or Import options: see --help")
    if columns if model else keys:
        raise VacformError("the Frames options need --model, and the Import options conflict with it: see --help")
    if has_recipe or model:
        recipe = labelling.recipe_for_frames(sources, model, **keys) if model else sources[0]
        dataset = labelling.label(recipe, output, progress=not quiet)
        if import_mpi().COMM_WORLD.rank > 0:
            return
    else:  # importing is fast, so only rank 0 does it
        comm = get_launched_communicator()
        is_root = not comm or comm.rank == 0
        run_collective(comm, lambda: is_root and labelling.import_labels(sources, output, **columns))
        if not is_root:
            return
        dataset = DataSet(output)
    summary = dataset.compute_summary()
    click.echo(f"{output}: {summary.labels} labels, in {summary.frames} frames of {summary.cells} cells")
    for reason, count in summary.dropped.items():
        click.echo(f"  dropped: {count} {reason}")
    if not summary.labels:
        raise VacformError(
            "all labels were dropped, for the reasons above: check the lattice, elements and length unit"
        )
