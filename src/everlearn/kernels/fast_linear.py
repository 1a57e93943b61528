"""Faster inference on a CPU, by laying out each weight matrix once in the order oneDNN reads it.

This is the only use of PyTorch's private operators, and why pyproject.toml bounds its version.
"""

import torch
from torch import nn

# The batch size that the layout is chosen for: about one short sentence's tokens.
_USUAL_ROWS = 16


class PackedLinear(nn.Module):
    """`x @ weight.T + bias` from a packed copy of the weight. It has no gradient."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__()
        # The operators that PyTorch's own compiler uses for frozen weights.
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), _USUAL_ROWS)
        self._bias = None if bias is None else bias.detach()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Multiply rows of any batch shape by the packed weight."""
        return torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self._bias, "none", [], "")


def can_pack(weight: torch.Tensor) -> bool:
    """Whether oneDNN has a packed kernel for this weight on this processor."""
    vectorised = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    suitable = weight.is_cpu and weight.dtype == torch.float32
    return suitable and vectorised and bool(torch.backends.mkldnn.is_available())


def pack_linears(model: nn.Module) -> None:
    """Make each plain linear layer of a model that will never be trained use a packed weight."""
    for layer in list(model.modules()):
        if type(layer) is nn.Linear and can_pack(layer.weight):
            layer.forward = PackedLinear(layer.weight, layer.bias).forward  # type: ignore[method-assign,assignment]
