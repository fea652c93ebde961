import dataclasses
import hashlib
import json
import os

import pytest
import torch
from torch.nn import functional as F

import tfkit
from tests.helpers import SIGN, records, run
from tests.segment.mmseg_reference import REFERENCE, image, sampled, seeded
from tfkit.models.layers import upsample
from tfkit.runtime import catalog, checkpoint
from tfkit.segment import weights
from tfkit.segment.convert import convert


class Payload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def mmseg_file(decoder, path, **extra):
    reference = json.loads(REFERENCE.read_text())[decoder]
    tensors = {name: seeded(name, shape) for name, shape in reference["shapes"].items()}
    tensors["auxiliary_head.0.conv_seg.bias"] = torch.zeros(3)
    torch.save({"meta": {"CLASSES": ("wall", "sky", "bed ")}, "state_dict": tensors, **extra}, path)
    return torch.tensor(reference["scores"])


@pytest.mark.parametrize("decoder", ["naive", "pup", "mla"])
def test_a_converted_setr_gives_mmsegmentations_scores(decoder, tmp_path):
    wanted = mmseg_file(decoder, tmp_path / "setr.pth")
    checkpoint.save(convert(tmp_path / "setr.pth"), tmp_path / "setr.safetensors", half=False)
    model, settings = weights.load(tmp_path / "setr.safetensors")
    assert settings.classes == ["other", "wall", "sky", "bed"]
    scores = upsample(model(image()), model.decoder.factor)
    torch.testing.assert_close(sampled(scores[:, 1:]), wanted, atol=1e-3, rtol=1e-3)


def test_the_command_converts_a_trainers_checkpoint_without_running_it(tmp_path):
    mmseg_file("pup", tmp_path / "setr.pth", history=dataclasses.MISSING)
    run("models", "convert", tmp_path / "setr.pth", "--out", tmp_path / "x.safetensors")
    (record,) = records(run("segment", SIGN, "--json", "--model", tmp_path / "x.safetensors"))
    assert {region["name"] for region in record["classes"]} <= {"wall", "sky", "bed"}

    mmseg_file("pup", tmp_path / "bad.pth", history=Payload(tmp_path / "ran"))
    with pytest.raises(tfkit.ModelError, match="without running code"):
        convert(tmp_path / "bad.pth")
    assert not (tmp_path / "ran").exists()


@torch.inference_mode()
def test_ade150_from_a_head_of_the_published_layout(tmp_path, monkeypatch):
    shapes = {f"bn.{name}": [384] for name in ("running_mean", "running_var", "weight", "bias")}
    shapes |= {"conv_seg.weight": [150, 384, 1, 1], "conv_seg.bias": [150]}
    head = {f"decode_head.{name}": seeded(name, shape) for name, shape in shapes.items()}
    torch.save({"state_dict": head}, published := tmp_path / "head.pth")
    entry = dataclasses.replace(catalog.entries()["ade150"], url=published.as_uri())
    monkeypatch.setenv("TFKIT_CACHE", str(tmp_path))
    monkeypatch.setitem(catalog.entries(), "ade150", entry)
    with pytest.raises(tfkit.ModelError, match="not the file that the catalog pins"):
        tfkit.Segmenter("ade150")

    digest = hashlib.sha256(published.read_bytes()).hexdigest()
    monkeypatch.setitem(catalog.entries(), "ade150", dataclasses.replace(entry, sha256=digest))
    segmenter = tfkit.Segmenter("ade150", "cpu", "fp32")
    assert segmenter.classes[:4] == ["other", "wall", "building", "sky"]
    model, images, parts = segmenter.network, torch.randn(1, 3, 56, 70), list(head.values())
    wanted = F.conv2d(F.batch_norm(model.decoder.norm(model.encoder(images)[-1]), *parts[:4]), *parts[4:])
    torch.testing.assert_close(model(images)[:, 1:], wanted, atol=1e-3, rtol=1e-3)
