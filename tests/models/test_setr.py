from dataclasses import replace

import pytest
import torch
import transformers

from tfkit.models.setr import Setr, SetrConfig
from tfkit.runtime.checkpoint import skeleton
from tfkit.segment import weights


@pytest.mark.parametrize("shape", [(224, 308), (518, 518)])
@torch.inference_mode()
def test_the_encoder_matches_transformers_on_dinov2_small(shape):
    source = weights.default_encoder()
    ours = Setr(replace(weights.DINOV2_SMALL, decoder="linear")).eval()
    missing, unexpected = ours.load_state_dict(weights.dinov2(**source), strict=False)
    assert (missing, unexpected) == (["decoder.classifier.weight", "decoder.classifier.bias"], [])
    theirs = transformers.Dinov2Model.from_pretrained(source["repository"], revision=source["revision"])

    images = torch.randn(1, 3, *shape, generator=torch.Generator().manual_seed(0))
    tokens = ours.decoder.norm(ours.encoder(images)[-1]).flatten(2).mT
    torch.testing.assert_close(tokens, theirs(images).last_hidden_state[:, 1:], atol=1e-3, rtol=0)


@pytest.mark.parametrize(("decoder", "enlargement"), [("naive", 4), ("pup", 16), ("mla", 4)])
def test_each_decoder_enlarges_as_the_paper_does(decoder, enlargement):
    model = Setr(SetrConfig(outputs=5, width=32, depth=4, heads=2, grid=4, decoder=decoder, channels=8)).eval()
    scores = model(torch.zeros(2, 3, 48, 80))
    assert (*scores.shape[:2], *(side * model.decoder.factor for side in scores.shape[2:])) == (
        2,
        5,
        3 * enlargement,
        5 * enlargement,
    )


def test_the_papers_encoder_is_vit_large():
    config = SetrConfig(decoder="mla")
    assert config.taps == [5, 11, 17, 23]
    assert sum(p.numel() for p in skeleton(Setr, config).encoder.parameters()) == pytest.approx(304e6, rel=0.005)
