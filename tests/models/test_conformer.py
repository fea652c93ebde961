"""Our Conformer against transformers, in fp32, on both published checkpoints."""

import pytest
import torch
import transformers

import tfkit
from tests.helpers import SAID, bare, speech
from tfkit.runtime import catalog
from tfkit.transcribe.features import HOP, log_mel
from tfkit.transcribe.pruning import without_dead_units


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
def test_dead_units_add_nothing(pair):
    network, samples = pair[0].network, noisy_speech()
    pruned = tfkit.Transcriber(pair[0]._model_name, "cpu", "fp32").network
    for name, tensor in without_dead_units(iter(network.state_dict().items())):
        if ".fc" in name:
            layer, _, kind = name.rpartition(".")
            setattr(pruned.get_submodule(layer), kind, torch.nn.Parameter(tensor))
    features = [(log_mel(samples[None], torch.tensor([len(samples)]), network.encoder.config.mels), None)]
    (got, _), (wanted, _) = pruned.encoder(features), network.encoder(features)
    assert min(len(block.ffn1.fc1.weight) for block in pruned.encoder.blocks) < network.encoder.config.hidden
    assert (got - wanted).norm() / wanted.norm() < 2e-3
