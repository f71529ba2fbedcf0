"""The baseline for inference: the paper's Deep Sets model in plain PyTorch."""

import itertools
import time

lazy import torch

from vacform.features import periodic_images

from .timing import measure_seconds


def add_ghosts(model, atoms):
    positions, owner = periodic_images(atoms.positions, atoms.cell, atoms.pbc, model.cutoff)
    return positions, model.get_species(atoms.numbers)[owner]


def compute_torch_features(positions, species, owned_count, geometry, device, batch_size):
    """Yields the Deep Sets features of the owned atoms, in batches, by PyTorch operations and a cell list."""
    positions, species = torch.as_tensor(positions, device=device), torch.as_tensor(species, device=device)
    cutoff = geometry["cutoff"]
    cells = ((positions - positions.min(0).values) / cutoff).long() + 1
    nx, ny, nz = (cells.max(0).values + 2).tolist()
    bins = cells[:, 0] + nx * (cells[:, 1] + ny * cells[:, 2])
    counts = torch.bincount(bins, minlength=nx * ny * nz)
    order = bins.argsort()
    members = torch.full((len(counts), int(counts.max())), -1, device=device)
    members[bins[order], torch.arange(len(bins), device=device) - (counts.cumsum(0) - counts)[bins[order]]] = order
    stencil = torch.tensor(
        [x + nx * (y + ny * z) for x, y, z in itertools.product((-1, 0, 1), repeat=3)], device=device
    )

    for centres in torch.arange(owned_count, device=device).split(batch_size):
        candidates = members[bins[centres, None] + stencil].flatten(1)
        vectors = (positions[candidates] - positions[centres, None]).float()
        lengths = vectors.norm(dim=2).masked_fill((candidates < 0) | (candidates == centres[:, None]), 2 * cutoff)
        lengths, nearest = lengths.topk(int((lengths < cutoff).sum(1).max()), largest=False)
        vectors = vectors.gather(1, nearest[..., None].expand(-1, -1, 3))
        mask = lengths < cutoff
        directions = vectors / lengths[..., None]
        cosines = (directions @ directions.mT).clamp(-1, 1)
        others = mask[:, None] & ~torch.eye(mask.shape[1], dtype=torch.bool, device=device)
        means = [
            (values * others).sum(2) / (mask.sum(1, keepdim=True) - 1)
            for values in (cosines.acos(), cosines, cosines**2)
        ]
        shell = vectors[:, : geometry["strain_neighbours"]]
        strain = shell.mT @ shell / geometry["strain_norm"]
        trace = strain.diagonal(dim1=1, dim2=2).sum(1)
        determinant = (strain[:, 0] * strain[:, 1].cross(strain[:, 2], dim=1)).sum(1)
        yield {
            "neighbour_species": species[candidates.gather(1, nearest)].masked_fill(~mask, -1),
            "neighbour_features": torch.stack([lengths, *means], 2) * mask[..., None],
            "invariants": torch.stack([trace, (trace**2 - (strain**2).sum((1, 2))) / 2, determinant], 1),
        }


def measure_torch_seconds(model, atoms, batch_size=128):
    """Return the time of one prediction from positions. Large structures are timed once, without a warm-up."""
    weights = {name: torch.from_numpy(tensor) for name, tensor in model.tensors().items()}

    def predict():
        for features in compute_torch_features(
            *add_ghosts(model, atoms), len(atoms), model.card["geometry"], "cpu", batch_size
        ):
            compute_torch_energy(weights, features)

    if len(atoms) < 20_000:
        return measure_seconds(predict)
    start_time = time.perf_counter()
    predict()
    return time.perf_counter() - start_time


def compute_torch_energy(weights, features):
    """The Deep Sets network's energy, from the model's tensors as torch tensors."""

    def apply_layer(name, x):
        return torch.nn.functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    species = features["neighbour_species"]
    embedded = torch.nn.functional.embedding(species.clamp(min=0), weights["embedding.weight"])
    encoded = apply_layer("encoder1", torch.cat([embedded, features["neighbour_features"]], 2)).relu_()
    pooled = apply_layer("encoder2", encoded).relu_().mul_((species >= 0)[..., None]).sum(1)
    out = apply_layer("head", apply_layer("hidden", torch.cat([pooled, features["invariants"]], 1)).relu_())
    return out[:, 0] * weights["output_scale"][0] + weights["output_shift"][0]
