"""The code that only a GPU takes, run with none. tests/test_cuda.py has the real thing."""

import importlib.resources
from unittest.mock import Mock

import numpy as np
import pytest
import skimage.data
import torch
import yaml

import tfkit
from benchmarks import random_speech
from tests.helpers import SIGN, page, speech
from tests.pretend_gpu import PretendGpu
from tfkit.segment import refine


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """For each class: its options, inputs, and the part of a result to compare."""
    model = random_speech.write(tmp_path_factory.mktemp("speech"), layers=2)
    text = page(["The garden opens early on Sunday", "Tickets are sold at the north gate"])
    return {
        "Segmenter": (
            {"size": 140},
            [SIGN, np.tile(skimage.data.chelsea(), (1, 3, 1)), SIGN],
            lambda result: result.mask,
        ),
        "TextReader": ({"allow": "".join(map(chr, range(33, 127)))}, [SIGN, text], lambda result: result.text),
        "Transcriber": (
            {"model": model, "hotwords": ["w7"]},
            [speech()[:20_000], speech()],
            lambda result: result.text,
        ),
    }


@pytest.fixture(autouse=True)
def devices(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (8e9, 8e9))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 8e9)
    monkeypatch.setattr(torch.mps, "current_allocated_memory", lambda: 0)


def results(name, device, options, inputs, part):
    """In this thread, since the pretence holds in no other."""
    engine = getattr(tfkit, name)(device=device, precision="fp32", **options)
    with torch.inference_mode():
        parts = engine._run([unit for source in inputs for unit in engine._split(source)])
    return [part(engine.join([each])) for each in parts]


def lacks_on_mps(operators):
    """By torch's own table of kernels. An operator with no device's kernel is made of other operators."""
    table = importlib.resources.files("torchgen") / "packaged/ATen/native/native_functions.yaml"
    entries = {entry["func"].partition("(")[0]: entry for entry in yaml.load(table.read_bytes(), yaml.CSafeLoader)}
    for name in (operator.name().removeprefix("aten::") for operator in operators):
        kernels = "".join(entries[entries[name].get("structured_delegate", name)].get("dispatch", ["Composite"]))
        if "MPS" not in kernels and "Composite" not in kernels:
            yield name


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("name", ["Segmenter", "TextReader", "Transcriber"])
def test_a_gpus_code_gives_the_cpus_results(jobs, name, kind):
    wanted = results(name, "cpu", *jobs[name])
    with PretendGpu(kind) as gpu:
        found = results(name, kind, *jobs[name])
    for got, expected in zip(found, wanted, strict=True):
        assert len(expected) > 10
        assert np.mean(got == expected) > 0.9999
    assert len(gpu.operators) > 15
    if name == "Transcriber":
        assert gpu.waits < len(" ".join(wanted).split()) / 3
    if kind == "mps":
        assert sorted(lacks_on_mps(gpu.operators)) == []
        assert torch.float64 not in gpu.dtypes


def test_a_mask_is_refined_on_the_cpu_if_the_gpu_is_full(monkeypatch, jobs):
    monkeypatch.setattr(refine, "label_on_gpu", full := Mock(side_effect=torch.OutOfMemoryError))
    with PretendGpu("cuda"):
        found = results("Segmenter", "cuda", *jobs["Segmenter"])
    assert full.called
    assert (found[0] == results("Segmenter", "cpu", *jobs["Segmenter"])[0]).mean() > 0.9999
