"""`vacform export`."""

from pathlib import Path

import click

from vacform.errors import VacformError
from vacform.support.files import lock_file
lazy from vacform.inference.base import resolve_model_path
lazy from vacform.torch_backend import export


@click.command("export")
@click.argument("model")
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), required=True, help="NAME.pt2 or NAME.pt."
)
@click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
def command(model: str, output: Path, overwrite: bool) -> None:
    """Write MODEL, a bundled name or a model file, for torch: NAME.pt2 by torch.export, or NAME.pt as TorchScript.

    The file includes the metadata, and loads without vacform. It is written only if it agrees with the native model.
    """
    click.get_current_context().with_resource(lock_file(output))
    if output.exists() and not overwrite:
        raise VacformError(f"{output} exists: choose another name, or pass --overwrite")
    if output.exists() and output.samefile(resolve_model_path(model)):
        raise VacformError(f"{output} is the model itself, which a torch module cannot replace: choose another name")
    difference = export(model, output)
    click.echo(f"Wrote {output}. Its energies differ from the native model's by at most {difference:.1e} eV.")
