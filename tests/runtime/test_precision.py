import numpy as np
import pytest
import torch
from PIL import Image

from tests.helpers import SIGN
from tfkit import ModelError, UsageError
from tfkit.models.layers import FeedForward, Stepwise, attention, merge_heads
from tfkit.read_text.int8_finder import Int8Finder
from tfkit.read_text.weights import load_finder
from tfkit.runtime import catalog, int8, precision
from tfkit.runtime.device import pick_device
from tfkit.runtime.precision import convert, pick_precision

CPU = torch.device("cpu")
needs_int8 = pytest.mark.skipif(int8.exact_range() is None, reason="no exact int8 on this CPU")


def pretend(monkeypatch, gpus=0, mps=False):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)


@pytest.mark.parametrize(("gpus", "mps", "wanted"), [(2, True, "cuda"), (0, True, "mps"), (0, False, "cpu")])
def test_auto_tries_cuda_then_mps_then_the_cpu(monkeypatch, gpus, mps, wanted):
    pretend(monkeypatch, gpus, mps)
    assert pick_device().type == wanted


def test_a_named_device_must_be_there(monkeypatch):
    pretend(monkeypatch, gpus=1)
    assert pick_device("cuda:0") == torch.device("cuda:0")
    for name in ("cuda:1", "mps"):
        with pytest.raises(ModelError, match="not available"):
            pick_device(name)
    with pytest.raises(UsageError):
        pick_device("gpu")


@pytest.mark.parametrize(
    ("device", "exact", "faster", "bf16", "wanted"),
    [
        ("cpu", "full", True, True, "int8"),
        ("cpu", "paired", True, False, "int8"),
        ("cpu", "full", False, False, "fp32"),
        ("cpu", None, True, True, "bf16"),
        ("cpu", None, True, False, "fp32"),
        ("cuda", "full", True, True, "bf16"),
        ("cuda", "full", True, False, "fp16"),
        ("mps", None, False, False, "fp16"),
    ],
)
def test_auto_precision(monkeypatch, device, exact, faster, bf16, wanted):
    monkeypatch.setattr(int8, "exact_range", lambda: exact)
    monkeypatch.setattr(int8, "is_faster", lambda: faster)
    monkeypatch.setattr(precision, "has_fast_bf16", lambda _: bf16)
    assert pick_precision("auto", torch.device(device)) == wanted


def test_int8_is_refused_where_it_is_not_exact(monkeypatch):
    monkeypatch.setattr(int8, "exact_range", lambda: None)
    with pytest.raises(ModelError, match="int8"):
        pick_precision("int8", CPU)


@needs_int8
@pytest.mark.parametrize("rows", [1, 7, 300])
def test_int8_products_are_exact_on_saturating_input(rows):
    torch.manual_seed(0)
    weight, _ = int8.quantize(torch.randn(96, 384).sign() * torch.rand(96, 384), int8.exact_range())
    x = torch.randint(250, 256, (rows, 384), dtype=torch.uint8)
    layer, wanted = int8.Int8Dense(weight.T, torch.ones(96), None), ((x.double() - 128) @ weight.double().T).float()
    for _ in range(int8.PACK_AFTER + 2):  # before the weights are packed, and after
        assert torch.equal(layer.multiply(x), wanted)


@needs_int8
@pytest.mark.parametrize(("rows", "is_packed"), [(4, True), (100, False)])
def test_a_large_layer_is_copied_again_only_for_few_rows(rows, is_packed):
    layer = int8.Int8Dense(torch.ones(1024, 1024, dtype=torch.int8), torch.ones(1024), None)
    first = layer.integers
    for _ in range(int8.PACK_AFTER + 1):
        layer(torch.ones(rows, 1024))
    assert (layer.integers is not first) == is_packed


@needs_int8
@torch.inference_mode()
def test_int8_is_close_and_ignores_neighbouring_rows():
    torch.manual_seed(0)
    layer, x = FeedForward(64, 256, "gelu"), torch.randn(20, 64) * torch.logspace(-3, 3, 20)[:, None]
    wanted, got = layer(x), convert(layer, CPU, "int8")(x)
    assert ((got - wanted).norm(dim=1) / wanted.norm(dim=1)).max() < 0.04
    torch.testing.assert_close(layer(x[3:4]), got[3:4])


@needs_int8
@pytest.mark.parametrize("bf16", [False, True][: 1 + precision.has_fast_bf16(CPU)])
@pytest.mark.parametrize("rows", [1, 8, 13])
@torch.inference_mode()
def test_a_decoders_packed_layers_are_close(monkeypatch, bf16, rows):
    monkeypatch.setattr(precision, "has_fast_bf16", lambda _: bf16)
    torch.manual_seed(0)
    layers, x = torch.nn.Sequential(Stepwise(64, 48)), torch.randn(rows, 1, 64)
    wanted, got = layers(x), convert(layers, CPU, "int8")(x)
    assert isinstance(layers[0], precision.PackedLinear)
    torch.testing.assert_close(got, wanted, rtol=0, atol=0.03 if bf16 else 1e-5)


@pytest.mark.parametrize(("queries", "dtype", "error"), [(1, torch.float32, 1e-5), (9, torch.bfloat16, 0.05)])
def test_attention_by_plain_products_is_torchs(queries, dtype, error):
    torch.manual_seed(0)
    q, k, v, bias = torch.randn(2, 3, queries, 16), *torch.randn(2, 2, 3, 11, 16), torch.randn(1, 3, queries, 11)
    bias[..., -2:] = -torch.inf
    wanted = merge_heads(torch.nn.functional.scaled_dot_product_attention(q, k, v, bias))
    got = attention(*(tensor.to(dtype) for tensor in (q, k, v, bias)))
    torch.testing.assert_close(got.float(), wanted, rtol=0, atol=error)


@needs_int8
@pytest.mark.parametrize(("inputs", "zero"), [(3, 128), (24, 0)])
def test_int8_convolutions_are_exact_on_saturating_input(inputs, zero):
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(inputs, 16, 3, 2, 1, bias=False).requires_grad_(False)
    conv.weight[:] = torch.randint(-1, 2, conv.weight.shape) * 63
    conv.weight[:, :2, 0, 0] = torch.tensor([63, 64])  # so that each scale is 1
    x = torch.randint(250, 256, (1, 20, 30, inputs), dtype=torch.uint8).permute(0, 3, 1, 2)
    assert torch.equal(int8.Int8Conv(conv, 1.0, zero, None)(x), conv.double()(x.double() - zero).float())


@needs_int8
@torch.inference_mode()
def test_the_finder_in_int8_is_close():
    finder = load_finder(catalog.locate(None, "find-text"))
    pixels = torch.from_numpy(np.array(Image.open(SIGN).resize((640, 480))))[None]
    got, wanted = Int8Finder(finder)(pixels), finder(pixels)
    assert (got[:, 0].sigmoid() - wanted[:, 0].sigmoid()).abs().max() < 0.15
    assert (got - wanted)[0, 1:, wanted[0, 0] > 0].abs().mean() < 0.02
