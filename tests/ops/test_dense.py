import pytest
import torch
import torch.nn.functional as F

from panoomni.ops.dense import attend, linear


@pytest.mark.parametrize("shape", [(0, 96), (5, 96), (2, 40, 70, 96)])
@torch.no_grad()
def test_a_product_is_that_of_float64(shape):
    rows, weight, bias = (
        torch.randn(shape[::-1]).permute(*range(len(shape))[::-1]),
        torch.randn(41, 96),
        torch.randn(41),
    )
    expected = (rows.double() @ weight.double().T + bias).float()
    torch.testing.assert_close(linear(rows, weight, bias), expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_attention_is_torch_s():
    queries, keys, values = (torch.randn(2, count, 3, 32).transpose(1, 2) for count in (1100, 500, 500))
    expected = F.scaled_dot_product_attention(queries, keys, values)
    torch.testing.assert_close(attend(queries, keys, values), expected)
