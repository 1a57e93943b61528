import pytest
import torch

from everlearn.kernels.fast_linear import can_pack, pack_linears


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(1, 48), (2, 17, 48)])
def test_a_packed_layer_gives_what_the_plain_one_does(bias, shape):
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(48, 20, bias), torch.randn(shape)
    if not can_pack(layer.weight):
        pytest.skip("this processor has no packed layout")
    with torch.inference_mode():
        plain = layer(inputs)
        pack_linears(layer)
        assert "forward" in vars(layer)
        torch.testing.assert_close(layer(inputs), plain)
