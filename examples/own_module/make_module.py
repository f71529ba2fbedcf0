"""Fits a linear model as a custom module, and saves it as linear.pt2 for `backend torch`.

python make_module.py
mpirun -n 2 vacform lammps -in in.own_module
"""

import numpy as np
import torch
from ase.build import bulk

import vacform
from vacform import torch_backend


class Linear(torch.nn.Module):
    """Energy and volume, linear in the neighbours' radial sums and the centre's element."""

    def __init__(self, input_count: int, element_count: int):
        super().__init__()
        self.element_count = element_count
        self.register_buffer("weight", torch.zeros(input_count + element_count, 2))
        self.register_buffer("log_sigma", torch.zeros(1))

    def build_inputs(self, features: dict[str, torch.Tensor]) -> torch.Tensor:
        centre = torch.nn.functional.one_hot(features["species"].long(), self.element_count)
        return torch.cat([features["moments"][:, 0], centre.float()], 1)

    def forward(self, features: dict[str, torch.Tensor]) -> torch.Tensor:
        energy, volume = (self.build_inputs(features) @ self.weight).unbind(1)
        outside = torch.full_like(energy, -1.0)  # negative: answered wherever the geometric checks pass
        return torch.stack([energy, volume, self.log_sigma.expand_as(energy), outside], 1)


def main():
    description = torch_backend.describe("linear", like="CoCrFeNi")
    elements = description.card["elements"]

    random = np.random.default_rng(1)
    atoms = bulk("Ni", "fcc", a=3.55, cubic=True).repeat(8)
    atoms.symbols = random.choice(elements, len(atoms))
    atoms.positions += random.normal(0, 0.05, (len(atoms), 3))
    features = description.features(atoms)

    # The bundled model's predictions substitute for real labels.
    sites = vacform.load("CoCrFeNi").predict(atoms, outside="keep")
    labels = torch.from_numpy(np.column_stack([sites.energy, sites.volume]))

    module = Linear(features["moments"].shape[2], len(elements))
    x = module.build_inputs(features).double()
    weight = torch.linalg.solve(x.T @ x + 1e-2 * torch.eye(x.shape[1]), x.T @ labels)
    error = (x @ weight - labels)[:, 0].std()
    module.weight[:], module.log_sigma[:] = weight, error.log()

    torch_backend.save(module, "linear.pt2", description)
    print(f"Wrote linear.pt2. Standard deviations: labels {sites.energy.std():.3f} eV, residuals {error:.3f} eV.")


if __name__ == "__main__":
    main()
