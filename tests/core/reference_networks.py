"""Model files with random weights, and their networks in double precision. Nothing here calls vacform."""

import json
import zlib

import numpy as np
import reference_geometry as geometry
from scipy.special import expit

SITE_NAMES = ("energy", "volume", "sigma", "answered")
REMOVAL_NAMES = (*SITE_NAMES, "removal_energy", "stability")


def silu(x):
    return x * (1 + np.tanh(x / 2)) / 2


class RandomModel:
    """Every weight affects the energy, which varies between sites about as much as a trained model's."""

    def __init__(self, architecture, shape):
        self.rng = np.random.default_rng(5)
        self.tensors = {"output_scale": np.array([0.7, 1.5, 0.1, 0.01]), "output_shift": np.array([1.5, 7, -4, -5])}
        self.tensors["output_limits"] = np.array([[-100.0, 100], [-100, 100], [-80, 80]])
        self.card = {
            "format_version": 1,
            "architecture": architecture,
            "name": "random",
            "elements": geometry.ELEMENTS,
            "units": {"length": "Å", "energy": "eV"},
            "geometry": shape,
        }

    def add_random_tensor(self, name, *shape, gain=1.0):
        self.tensors[name] = self.rng.normal(0, gain / np.sqrt(shape[-1]), shape)

    def add_random_layer(self, name, outputs, inputs, gain=1.4):
        self.add_random_tensor(f"{name}.weight", outputs, inputs, gain=gain)
        self.add_random_tensor(f"{name}.bias", outputs)

    def apply_layer(self, name, x):
        return x @ self.tensors[f"{name}.weight"].T + self.tensors.get(f"{name}.bias", 0)

    def compute_sites(self, hidden, inside):
        out = self.apply_layer("head", hidden) * self.tensors["output_scale"] + self.tensors["output_shift"]
        low, high = self.tensors["output_limits"].T
        return {
            "outputs": out,
            "energy": out[:, 0],
            "volume": out[:, 1],
            "sigma": np.maximum(
                np.exp(out[:, 2]), np.maximum(0.6 * expit(-out[:, 7]), 0.0045) if out.shape[1] > 4 else 0
            ),
            "answered": inside & (out[:, 3] < 0) & ((low <= out[:, :3]) & (out[:, :3] <= high)).all(axis=1),
        }

    def to_bytes(self):
        card, data, header = json.dumps(self.card), b"", {}
        for name, tensor in sorted(self.tensors.items()):
            offsets = [len(data), len(data) + 4 * tensor.size]
            header[name] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": offsets}
            data += tensor.astype("<f4").tobytes()
        header["__metadata__"] = {"vacform": card, "crc32": f"{zlib.crc32(card.encode() + data):08x}"}
        text = json.dumps(header).encode()
        return len(text).to_bytes(8, "little") + text + data

    def save(self, directory):
        path = directory / f"{self.card['architecture']}.safetensors"
        path.write_bytes(self.to_bytes())
        return path


class TwoHop(RandomModel):
    def __init__(
        self, scalars=16, hidden=32, messages=16, first=32, second=32, quadrupoles=False, octupoles=False, pairs=False
    ):
        super().__init__("two-hop", geometry.TWO_HOP | ({"degree": 3} if octupoles else {}))
        self.tensors |= {"basis": geometry.make_radial_basis(41, 10), "shell_basis": geometry.make_radial_basis(21, 4)}
        self.blocks = 4 if pairs else 1
        self.card["format_version"] = 3 if octupoles or pairs else 2 if quadrupoles else 1
        self.add_random_tensor("scalar.weight", self.blocks * scalars, 40)
        self.add_random_tensor("scalar.bias", self.blocks * scalars)
        for name in ["dipole", "quadrupole"] + ["octupole"] * octupoles:
            self.add_random_tensor(f"{name}.weight", self.blocks * 8, 40)
        self.add_random_layer("embed", 2 * hidden, scalars + 24 + 8 * octupoles + 4)
        self.add_random_tensor("message.weight", messages, hidden)
        self.add_random_tensor("gate.weight", self.blocks * messages, self.blocks * 4)
        self.add_random_tensor("bond_scale", messages, gain=4)
        if quadrupoles:
            self.add_random_tensor("quadrupole_scale", messages, gain=4)
        self.add_random_layer("centre", messages, hidden)
        self.add_random_layer("hidden1", 2 * first, hidden + messages)
        self.add_random_layer("hidden2", 2 * second, first)
        self.add_random_layer("head", 4, second)
        for name in ("embed", "hidden1", "hidden2"):
            np.split(self.tensors[f"{name}.bias"], 2)[1][:] += 1
        self.rescale_for(geometry.build_crystal())

    def rescale_for(self, atoms):
        """Products of random layers vanish or explode, so this normalises each layer by its inputs for `atoms`."""
        self.scaling = True
        self.predict(atoms)
        self.scaling = False
        return self

    def apply_layer(self, name, x):
        weight = self.tensors[f"{name}.weight"]
        if self.scaling and (max_output := np.abs(x @ weight.T).max(initial=0)) > 1e-3:
            weight *= 2 / max_output
        return super().apply_layer(name, x)

    def apply_radial(self, name, x, species):
        """The block of the layer's outputs for each row's centre. An unknown species uses block 0."""
        blocks = np.stack(np.split(self.apply_layer(name, x), self.blocks, axis=-1))
        return blocks[np.clip(species, 0, self.blocks - 1), np.arange(len(x))]

    def predict(self, atoms):
        shape, t = self.card["geometry"], self.tensors
        bonds = geometry.Bonds(atoms, shape)
        moments, own = geometry.compute_moments(bonds, shape, t["basis"]), bonds.species
        v, q = self.apply_radial("dipole", moments[:, 1:4], own), self.apply_radial("quadrupole", moments[:, 4:9], own)
        xy, yz, xz, d, z = q.transpose(1, 0, 2) / np.array([3**0.5] * 4 + [3])[:, None, None]
        traceless = np.array([[d - z, xy, xz], [xy, -d - z, yz], [xz, yz, 2 * z]])
        cubic = 4.5 * np.einsum("ab...,bc...,ca...->...", traceless, traceless, traceless)
        one_hot = bonds.species[:, None] == np.arange(4)
        x = [self.apply_radial("scalar", moments[:, 0], own), (v**2).sum(1), (q**2).sum(1), cubic]
        if "octupole.weight" in t:
            x.append((self.apply_radial("octupole", moments[:, 9:], own) ** 2).sum(1))
        h = self.apply_gated_layer("embed", np.hstack([*x, one_hot]))

        i, j = bonds.i[bonds.shell], bonds.j[bonds.shell]
        radial = geometry.interpolate(
            t["shell_basis"], bonds.lengths[bonds.shell], shape["closest"], shape["shell_cutoff"]
        )
        along = np.tile(np.einsum("bxc,bx->bc", v[j], bonds.directions[bonds.shell]), len(t["bond_scale"]) // 8)
        edges = self.apply_layer("centre", h)[i] + self.apply_layer("message", h)[j] + t["bond_scale"] * along
        if "quadrupole_scale" in t:
            u = bonds.directions[bonds.shell]
            along = 1.5 * np.einsum("xybc,bx,by->bc", traceless[:, :, j], u, u)
            edges += t["quadrupole_scale"] * np.tile(along, len(t["bond_scale"]) // 8)
        g = np.zeros((len(atoms), edges.shape[1]))
        if self.blocks > 1:
            radial = np.hstack([radial * one_hot[j, species, None] for species in range(4)])
        np.add.at(g, i, self.apply_radial("gate", radial, own[i]) * silu(edges))
        return self.compute_sites(
            self.apply_gated_layer("hidden2", self.apply_gated_layer("hidden1", np.hstack([h, g]))), bonds.inside
        )

    def apply_gated_layer(self, name, x):
        gate, value = np.hsplit(self.apply_layer(name, x), 2)
        return silu(gate) * value


class RemovalTwoHop(TwoHop):
    """A format-4 network. `shift_scale` is about the difference between the references, and `noise` about τ, in eV."""

    def __init__(self, *widths, shift_scale=0.1, noise=0.01, **options):
        super().__init__(*widths, **options)
        self.card["format_version"] = 4
        t, width = self.tensors, self.tensors["head.weight"].shape[1]
        extra = self.rng.normal(0, t["head.weight"].std(), (6, width))
        extra[0] = extra[0] * shift_scale + t["head.weight"][0] * t["output_scale"][0]  # r follows e
        t["head.weight"], t["head.bias"] = np.vstack([t["head.weight"], extra]), np.append(t["head.bias"], np.zeros(6))
        t["output_scale"] = np.append(t["output_scale"], [1, 0.5, 0.3, 2, 3, 0.3])
        t["output_shift"] = np.append(t["output_shift"], [5.9, 3, 11, 0.5, 3, np.log(noise)])

    def predict_sample(self, atoms, chemical_potentials=None):
        """Applies the reservoir directly, with a second pass over the sites for the mean squared shift."""
        sites = self.predict(atoms)
        e, v, _, _, r, pressure, omega, stable, crystalline, log_tau = sites["outputs"].T
        pressure, variance, symbols = pressure / 160.2176634, np.exp(2 * log_tau) + 0.005**2, np.array(atoms.symbols)
        w = (expit(crystalline) + 1e-4) * sites["answered"]
        mean_pressure, mean_omega = np.average(pressure, weights=w), np.average(omega, weights=w)
        potentials = chemical_potentials or {
            str(element): np.average(e + pressure * v - r, weights=w * (symbols == element))
            - mean_pressure * mean_omega
            for element in set(symbols[w > 0])
        }
        mu = np.array([potentials.get(element, np.nan) for element in symbols])
        delta = np.nan_to_num(r + mu + mean_pressure * (mean_omega - v) - e)
        with np.errstate(divide="ignore"):
            signal = 1 if chemical_potentials else max(0, 1 - (3 * (w @ variance) / (w @ delta**2)) ** 2)
            own_signal = 1 - (6.25 * variance / delta**2) ** 2
            fraction = np.maximum(np.maximum(own_signal, expit(-crystalline)), signal) * ~np.isnan(mu)
        return sites | {
            "energy": e + fraction * delta,
            "sigma": np.sqrt(sites["sigma"] ** 2 + fraction * variance),
            "removal_energy": r,
            "stability": expit(stable),
            "chemical_potentials": potentials,
            "signal_fraction": signal,
            "site_fractions": fraction,
        }


def make_full_two_hop():
    """Builds a two-hop network with every option of the architecture."""
    return TwoHop(quadrupoles=True, octupoles=True, pairs=True)


class DeepSets(RandomModel):
    def __init__(self, embedded=64, first=128, second=128, hidden=128):
        super().__init__("deepsets", geometry.DEEPSETS)
        self.add_random_tensor("embedding.weight", 4, embedded, gain=4)
        self.add_random_layer("encoder1", first, embedded + 4)
        self.add_random_layer("encoder2", second, first, gain=0.2)
        self.add_random_layer("hidden", hidden, second + 3, gain=0.5)
        self.add_random_layer("head", 4, hidden, gain=3)

    def rescale_for(self, atoms):
        """The pooled sum grows with the number of neighbours, so this rescales the head."""
        self.tensors["head.weight"] *= 42 * len(atoms) / max(len(geometry.find_pairs(atoms, 4.7)[0]), 42 * len(atoms))
        return self

    def predict(self, atoms, deformation=None):
        bonds = geometry.Bonds(atoms, self.card["geometry"])
        rows = []
        for site in range(len(atoms)):
            species, features, invariants = geometry.compute_deepsets_site(bonds, self.card["geometry"], site)
            x = self.apply_layer("encoder1", np.hstack([self.tensors["embedding.weight"][species], features])).clip(0)
            if deformation is not None:
                invariants = geometry.compute_invariants(deformation.T @ deformation)
            rows.append(np.hstack([self.apply_layer("encoder2", x).clip(0).sum(0), invariants]))
        return self.compute_sites(self.apply_layer("hidden", np.array(rows)).clip(0), bonds.inside)


def assert_same_sites(actual, expected, tolerance=1e-4, names=SITE_NAMES):
    """Compares `Sites`, records or dicts."""
    for name in names:
        a, b = (getattr(sites, name) if hasattr(sites, name) else sites[name] for sites in (actual, expected))
        np.testing.assert_allclose(a * 1.0, b * 1.0, rtol=0, atol=tolerance, err_msg=name)
