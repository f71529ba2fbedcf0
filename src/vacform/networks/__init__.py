"""Every torch module, for training and export. The core implements the same networks as fused kernels.

The names of submodules, parameters and buffers are keys in stored checkpoints and model files: do not rename them.
"""

from vacform.networks.base import Network
from vacform.networks.deepsets import DeepSets
from vacform.networks.two_hop import TwoHop

ARCHITECTURES: dict[str, type[TwoHop] | type[DeepSets]] = {"two-hop": TwoHop, "deepsets": DeepSets}

__all__ = ["ARCHITECTURES", "DeepSets", "Network", "TwoHop"]
