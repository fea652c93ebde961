import pytest
import torch

from tfkit import ModelError, UsageError
from tfkit.models.layers import FeedForward
from tfkit.runtime import int8, precision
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
    product = int8.Int8Dense(weight, torch.ones(96), None).multiply(x)
    assert torch.equal(product, ((x.double() - 128) @ weight.double().T).float())


@needs_int8
@torch.inference_mode()
def test_int8_is_close_and_ignores_neighbouring_rows():
    torch.manual_seed(0)
    layer, x = FeedForward(64, 256, "gelu"), torch.randn(20, 64) * torch.logspace(-3, 3, 20)[:, None]
    wanted, got = layer(x), convert(layer, CPU, "int8")(x)
    assert ((got - wanted).norm(dim=1) / wanted.norm(dim=1)).max() < 0.04
    torch.testing.assert_close(layer(x[3:4]), got[3:4])
