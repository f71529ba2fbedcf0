"""`vacform doctor`."""

import click

from vacform.doctor import run_checks


@click.command("doctor")
@click.option("--lmp", metavar="PROGRAM", help="The LAMMPS executable to check. Default: lmp.")
@click.option("--mpirun", metavar="PROGRAM", help="The MPI launcher for that executable. Default: mpirun.")
def command(lmp: str | None, mpirun: str | None) -> None:
    """Check the core, the models, GPUs, LAMMPS, the plugin, MPI and torch, and name the remedy for each failure.

    The exit status is 1 if an installed component fails. An absent optional component is not a failure.
    """
    failure_count = 0
    for finding in run_checks(lmp, mpirun):
        state = click.style(f"{finding.state:<7}", fg={"ok": "green", "fault": "red"}.get(finding.state))
        click.echo(f"{state}{finding.topic}: {finding.text}")
        if finding.remedy:
            click.echo(f"{'':7}Remedy: {finding.remedy}.")
        failure_count += finding.state == "fault"
    click.echo(f"\n{failure_count or 'No'} fault{'s' * (failure_count != 1)}.")
    if failure_count:
        raise SystemExit(1)
