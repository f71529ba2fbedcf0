"""Writes an annealing run that stopped within its second temperature: `python write_annealing.py DIRECTORY`.

As with write.py, existing fixtures are never rewritten.
"""

import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import vacform
from vacform.energy.annealing import Annealer, anneal, build_random_cell
from vacform.energy.annealing_run import anneal_to_directory
from vacform.structures import read_frames
from vacform.support.tables import write_csv

directory = Path(sys.argv[1])
directory.mkdir()
model = vacform.load(Path(__file__).parent / "0.2/energy/local.safetensors")
build_random_cell(model, (2, 2, 3), {}, 1).write(directory / "start.extxyz")
(atoms,) = read_frames(directory / "start.extxyz")
temperatures_K, sweeps = [1500, 700, 300], 10
write_csv(directory / "expected.csv", [stage.to_row() for stage in anneal(model, atoms, temperatures_K, sweeps)])
run_batch = Annealer._run_batch


def run_batch_or_interrupt(annealer, temperature_K):
    if (annealer.stage_index, annealer._batch_index) == (1, 17):
        raise KeyboardInterrupt
    run_batch(annealer, temperature_K)


with mock.patch.object(Annealer, "_run_batch", run_batch_or_interrupt), suppress(KeyboardInterrupt):
    anneal_to_directory(model, atoms, temperatures_K, directory / "stopped", sweeps=sweeps, checkpoint_seconds=0)
