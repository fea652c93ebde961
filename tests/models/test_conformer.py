"""Our Conformer against transformers, in fp32, on both published checkpoints."""

import pytest
import torch
import transformers

import tfkit
from tests.helpers import SAID, bare, speech
from tfkit.runtime import catalog, int8
from tfkit.transcribe import feed_forward
from tfkit.transcribe.features import HOP, log_mel


@pytest.fixture(scope="module", params=["parakeet-tdt", "parakeet-ctc"])
def pair(request):
    ours = tfkit.Transcriber(request.param, "cpu", "fp32")
    architecture = transformers.AutoModelForTDT if request.param == "parakeet-tdt" else transformers.AutoModelForCTC
    return ours, architecture.from_pretrained(catalog.locate(request.param, "transcribe").parent, dtype=torch.float32)


def noisy_speech():
    """With a noise floor, since we leave digital silence out of the statistics and transformers does not."""
    samples = torch.from_numpy(speech())
    return samples + 1e-3 * torch.randn(len(samples), generator=torch.Generator().manual_seed(0))


@torch.inference_mode()
def test_features_encoder_and_tokens_match_transformers(pair):
    (ours, theirs), samples = pair, noisy_speech()
    mels = ours.network.encoder.config.mels
    inputs = transformers.ParakeetFeatureExtractor(mels)(samples.numpy(), sampling_rate=16000, return_tensors="pt")
    features = log_mel(samples[None], torch.tensor([len(samples)]), mels)
    torch.testing.assert_close(features, inputs.input_features[:, : features.shape[1]], atol=2e-3, rtol=0)

    rows, _ = ours.network.encoder([(features, None)])
    torch.testing.assert_close(rows, theirs.encoder(**inputs).last_hidden_state[0, : len(rows)], atol=2e-3, rtol=0)

    generated = theirs.generate(**inputs)
    ids = generated.sequences[0] if hasattr(generated, "sequences") else generated[0].unique_consecutive()
    (tokens,) = ours.network.decoder(rows, [0], [len(rows)])
    assert len(tokens) > 15
    assert [token.id for token in tokens] == [n for n in ids.tolist() if n != ours.network.decoder.config.tokens - 1]


def test_both_checkpoints_hear_the_sample(pair):
    assert bare(pair[0](noisy_speech().numpy()).text) == SAID


@torch.inference_mode()
def test_padded_and_packed_windows_equal_lone_ones(pair):
    encoder, samples = pair[0].network.encoder, noisy_speech()
    lengths, mels = torch.tensor([24_000, 11_111]), encoder.config.mels
    alone = [log_mel(samples[None, :n], n[None], mels) for n in lengths]
    wanted = [encoder([(features, None)])[0] for features in alone]

    packed, _ = encoder([(features, None) for features in alone])
    torch.testing.assert_close(packed, torch.cat(wanted), atol=1e-3, rtol=0)
    padded, (group,) = encoder([(log_mel(samples[None, :32_000].repeat(2, 1), lengths, mels), lengths // HOP)])
    torch.testing.assert_close(padded[~group.padding.flatten()], torch.cat(wanted), atol=1e-3, rtol=0)


@torch.inference_mode()
def test_the_int8_form_is_smaller_and_close(pair):
    network, samples, name = pair[0].network, noisy_speech(), pair[0]._model_name
    features = [(log_mel(samples[None], torch.tensor([len(samples)]), network.encoder.config.mels), None)]
    wanted, _ = network.encoder(features)

    def error(other):
        return ((other.encoder(features)[0] - wanted).norm(dim=1) / wanted.norm(dim=1)).median()

    smaller = tfkit.Transcriber(name, "cpu", "fp32").network
    for key, tensor in feed_forward.rewritten(iter(network.state_dict().items())):
        layer, _, kind = key.rpartition(".")
        if "ffn" in layer:
            setattr(smaller.get_submodule(layer), kind, torch.nn.Parameter(tensor))
    assert min(len(block.ffn1.fc1.weight) for block in smaller.encoder.blocks) < network.encoder.config.hidden
    assert error(smaller) < 2e-3
    if int8.exact_range() and name == "parakeet-tdt":
        assert error(tfkit.Transcriber(name, "cpu", "int8").network) < 0.1
