import pytest
from reference_networks import DeepSets, TwoHop, make_full_two_hop

import vacform


@pytest.fixture(params=[TwoHop, make_full_two_hop, DeepSets])
def network(request):
    return request.param()


@pytest.fixture
def model(network, tmp_path):
    """`network`, loaded by vacform."""
    return vacform.load(network.save(tmp_path))
