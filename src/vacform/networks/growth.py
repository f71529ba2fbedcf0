"""Enlargement of a trained two-hop network. New units start with zero output weights, so its function is preserved."""

import numpy as np

from vacform.config.training import Settings
from vacform.errors import VacformError
from vacform.networks.base import BASIC_OUTPUT_COUNT, FULL_OUTPUT_COUNT
from vacform.networks.two_hop import TwoHop

GROWABLE_KEYS = ("width", "last_width", "channels", "quadrupoles", "removal_energy")


def grow_network(network: TwoHop, settings: Settings) -> TwoHop:
    """Return a network with the `GROWABLE_KEYS` of `settings`, and the same values of the existing outputs."""
    old_tensors = network.export_tensors()
    grown = TwoHop(
        network.n_species,
        network.geometry,
        old_tensors["basis"],
        old_tensors["shell_basis"],
        settings.channels,
        (settings.width, settings.last_width or settings.width),
        settings.quadrupoles,
        network.block_count > 1,
        FULL_OUTPUT_COUNT if settings.removal_energy else BASIC_OUTPUT_COUNT,
    )
    old_segments, new_segments = _list_segments(network), _list_segments(grown)
    if old_segments == new_segments:
        return network
    tensors = grown.export_tensors()
    if "quadrupole_scale" in tensors:
        tensors["quadrupole_scale"][:] = 0
    for name, old_tensor in old_tensors.items():
        layer = name.removesuffix(".weight").removesuffix(".bias")
        if layer not in old_segments:
            tensors[name] = old_tensor
            continue
        axes = zip(old_segments[layer], new_segments.get(layer, ((0,),)), strict=False)
        indices = [_locate_old_units(layer, *axis) for axis in axes][: old_tensor.ndim]
        tensors[name][indices[0]] = 0
        tensors[name][np.ix_(*indices)] = old_tensor
    grown.load_tensors(tensors)
    return grown.eval()


def _list_segments(network: TwoHop) -> dict[str, tuple[tuple[int, ...], ...]]:
    """For each tensor that can grow and each of its axes, return the sizes of the concatenated groups of units."""
    blocks, (message, state) = network.block_count, network.message.matrix.shape
    scalar, first, last = len(network.scalar.matrix) // blocks, len(network.hidden2.shift), len(network.head.shift)
    segments = {
        "scalar": ((scalar,) * blocks, (len(network.scalar.shift),)),
        "embed": ((state, state), (scalar, len(network.embedding.shift) - scalar)),
        "message": ((message,), (state,)),
        "centre": ((message,), (state,)),
        "gate": ((message,) * blocks, (len(network.gate.shift),)),
        "hidden1": ((first, first), (state, message)),
        "hidden2": ((last, last), (first,)),
        "head": ((len(network.output_scale),), (last,)),
    }
    vectors = {"bond_scale": message} | dict.fromkeys(("output_scale", "output_shift"), len(network.output_scale))
    if network.quadrupole_scale is not None:
        vectors["quadrupole_scale"] = message
    return segments | {name: ((size,),) for name, size in vectors.items()}


def _locate_old_units(layer: str, old_sizes: tuple[int, ...], new_sizes: tuple[int, ...]) -> np.ndarray:
    """Return the old units' indices along a grown axis. They come first in each group."""
    if any(old > new for old, new in zip(old_sizes, new_sizes, strict=True)):
        raise VacformError(
            f"fine-tuning cannot shrink a network, but `{layer}` would go from {sum(old_sizes)} to {sum(new_sizes)} "
            f"units: keep or raise the base model's {', '.join(GROWABLE_KEYS)}"
        )
    starts = np.cumsum([0, *new_sizes])
    return np.concatenate([start + np.arange(size) for start, size in zip(starts, old_sizes, strict=False)])
