import pytest
import torch
from torch import nn

from mammoseg.networks import build_network

SMALL_OPTIONS_BY_NAME = {"scu-net": {}, "pretrained": {"pretrained": False, "width": 4, "levels": 3}}


@pytest.fixture
def make_small_network():
    """A factory of seeded, narrow networks with non-default batch-norm statistics and attention gains."""

    def build_small_network(name, seed=0, **options):
        torch.manual_seed(seed)
        network = build_network(name, **SMALL_OPTIONS_BY_NAME.get(name, {"width": 4, "levels": 3}) | options)
        with torch.no_grad():
            for key, parameter in network.named_parameters():
                if key.endswith(("gain", "scale", "shift")):
                    parameter.uniform_(0.5, 1)
            for module in network.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.running_mean.normal_(0, 0.1)
                    module.running_var.uniform_(0.3, 1)
        return network

    return build_small_network
