"""Time and test error from a recipe to a model on two cores, and training's peak memory with ten times the data."""

import argparse
import shutil
import tempfile
from pathlib import Path

import vacform
from benchmarks.common.processes import ROOT, VACFORM, build_mpirun_prefix, measure_process
from vacform.dataset import DataSet
from vacform.support.tables import format_table


def replicate_dataset(dataset, directory, copy_count):
    """Return a data set with `copy_count` copies of each cell, for measuring memory."""
    larger = DataSet.create(directory, dataset.manifest)
    for index, cell in enumerate(dataset.cells() * copy_count):
        shutil.copy(dataset.get_shard_path(cell), larger.get_shard_path((0, index)))
    return larger


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", nargs="?", default=ROOT / "recipes" / "CoCuFeNi.toml")
    parser.add_argument("--ranks", default="2", help="the number of MPI ranks for labelling")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        data, model = Path(directory, "data"), Path(directory, "model.safetensors")
        mpirun = build_mpirun_prefix(options.ranks)
        labelling = measure_process(*mpirun, *VACFORM, "label", options.recipe, "-q", "-o", data).wall_seconds
        training = measure_process(*VACFORM, "train", data, "-q", "-o", model).wall_seconds
        errors = vacform.load(model).card["test_errors"]["by positions"]
        row = {
            "labels": DataSet(data).compute_summary().labels,
            "labelling (s)": round(labelling),
            "training (s)": round(training),
        }
        print(
            format_table([row | {f"MAE, {name} (eV)": metrics["energy MAE"] for name, metrics in errors.items()}]),
            end="\n\n",
        )

        rows = []
        for copy_count in (1, 10):
            dataset = replicate_dataset(DataSet(data), Path(directory, f"data{copy_count}"), copy_count)
            output = Path(directory, f"{copy_count}.safetensors")
            peak = measure_process(
                *VACFORM, "train", dataset.directory, "-q", "-o", output, "--epochs", 1
            ).peak_memory_MB
            rows.append({"frames": dataset.compute_summary().frames, "peak memory (MB)": round(peak)})
        print(format_table(rows))


if __name__ == "__main__":
    main()
