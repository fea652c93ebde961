"""CUDA against the CPU. Speech uses random weights of Parakeet's shape, so that these run with no download."""

import numpy as np
import pytest
import skimage.data
import torch

import tfkit
from benchmarks import random_speech
from tests.helpers import MEETING, SIGN, page, run, speech

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
each_precision = pytest.mark.parametrize("precision", ["fp32", "auto", "fp16"])


@pytest.fixture(scope="module")
def speech_model(tmp_path_factory):
    return random_speech.write(tmp_path_factory.mktemp("speech"), layers=4)


def test_each_command_picks_cuda(speech_model):
    for arguments in (["segment", SIGN], ["read-text", SIGN], ["transcribe", MEETING, "--model", speech_model]):
        assert "model loaded on cuda" in run(*arguments, "--json", "--verbose").err


@each_precision
def test_segment(precision):
    photos = [SIGN, skimage.data.astronaut(), SIGN, skimage.data.chelsea()]
    for got, wanted in zip(
        *(tfkit.Segmenter(None, *how).map(photos) for how in (("cuda", precision), ("cpu", "fp32"))), strict=True
    ):
        assert (got.mask == wanted.mask).mean() > (0.999 if precision == "fp32" else 0.97)


@each_precision
def test_read_text(precision):
    pages = [SIGN, page(["The garden opens early on Sunday", "Tickets are sold at the north gate"])]
    got, wanted = (
        [d.text for d in tfkit.TextReader(None, *how).map(pages)] for how in (("cuda", precision), ("cpu", "fp32"))
    )
    assert got == wanted
    assert all(wanted)


@each_precision
@torch.inference_mode()
def test_transcribe(precision, speech_model):
    sounds = [speech()[:length] for length in (20_000, 47_111, 100_000)]
    cuda, cpu = (tfkit.Transcriber(speech_model, *how) for how in (("cuda", precision), ("cpu", "fp32")))
    rows, (group,) = cuda.network.encoder([cuda._features(sounds)])
    wanted, _ = cpu.network.encoder([cpu._features([sound]) for sound in sounds])
    error = (rows[~group.padding.flatten()].float().cpu() - wanted).norm() / wanted.norm()
    assert error < (3e-3 if precision == "fp32" else 4e-2)
    got, wanted = ([word.text for t in each.map(sounds) for word in t.words] for each in (cuda, cpu))
    assert len(got) == len(wanted) > 20
    assert np.mean(np.array(got) == np.array(wanted)) > (
        0.9 if precision == "fp32" else 0.3
    )  # random scores nearly tie
