import json
import os
import socket

import pytest
import torch
from safetensors.torch import save_file

import tfkit
from tests.helpers import MEETING, SIGN, run
from tfkit import ModelError
from tfkit.runtime import catalog, checkpoint, int8
from tfkit.transcribe import weights


def test_format_1_opens(tmp_path):
    header = {"format": 1, "task": "segment", "config": {"width": 3}, "classes": ["other", "ä"]}
    save_file({"w": torch.eye(2)}, tmp_path / "x.safetensors", {"tfkit": json.dumps(header)})
    stored = checkpoint.load(tmp_path / "x.safetensors", "segment")
    assert (stored.config, stored.settings, stored.tensors["w"].tolist()) == (
        {"width": 3},
        {"classes": ["other", "ä"]},
        [[1, 0], [0, 1]],
    )
    save_file({}, tmp_path / "y.safetensors", {"tfkit": json.dumps(header | {"format": 2})})
    with pytest.raises(ModelError, match="newer tfkit"):
        checkpoint.load(tmp_path / "y.safetensors", "segment")


@pytest.mark.parametrize("architecture", [tfkit.Segmenter, tfkit.TextReader, tfkit.Transcriber])
@pytest.mark.parametrize(
    ("damage", "why"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: data, "is for find-text"),
        (lambda data: (1 << 30).to_bytes(8, "little") + data[8:], "limit of 16 MiB"),
    ],
)
def test_an_unusable_checkpoint_names_itself_and_the_cause(architecture, damage, why, tmp_path):
    (path := tmp_path / "bad.safetensors").write_bytes(damage(catalog.locate(None, "find-text").read_bytes()))
    with pytest.raises(ModelError, match=f"bad.safetensors: .*{why}"):
        architecture(path)


def test_loading_is_strict_and_bounded(tmp_path):
    stored = checkpoint.load(catalog.locate(None, "read-text"), "read-text")
    del stored.tensors["head.bias"]
    for layers, why in ((stored.config["encoder_layers"], "head.bias"), (10**9, "limit")):
        stored.config["encoder_layers"] = layers
        checkpoint.save(stored, tmp_path / "x.safetensors")
        with pytest.raises(ModelError, match=why):
            tfkit.TextReader(tmp_path / "x.safetensors")


def test_the_shipped_weights_have_cards_and_stay_small():
    files = [catalog.WEIGHTS / entry.file for entry in catalog.entries().values() if entry.file]
    assert all(file.with_suffix(".md").exists() for file in files)
    assert sum(file.stat().st_size for file in catalog.WEIGHTS.iterdir()) < 40e6


def test_a_cached_model_makes_no_request(segmenter, transcriber):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        environment = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{server.getsockname()[1]}"}
        run("segment", SIGN, "--json", env=environment)
        run("transcribe", MEETING, env=environment)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.skipif(int8.exact_range() is None, reason="no exact int8 on this CPU")
def test_a_damaged_int8_cache_is_rebuilt(tmp_path, monkeypatch):
    import transformers

    encoder = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ParakeetCTCConfig(vocab_size=3, pad_token_id=2, encoder_config=encoder)
    transformers.ParakeetForCTC(config).save_pretrained(tmp_path)
    (tmp_path / "tokenizer.json").write_text('{"model": {"vocab": {"a": 0, "b": 1}}}')
    monkeypatch.setenv("TFKIT_CACHE", str(tmp_path / "cache"))

    def output():
        model, _ = weights.load(tmp_path / "model.safetensors", torch.device("cpu"), "int8")
        return model.encoder([(torch.linspace(-1, 1, 3200).view(1, 40, 80), None)])[0]

    wanted, (cache,) = output(), (tmp_path / "cache").iterdir()
    whole, written = cache.read_bytes(), cache.stat().st_mtime_ns
    assert torch.equal(output(), wanted)
    assert cache.stat().st_mtime_ns == written
    for damaged in (whole[: len(whole) // 2], whole[:-900] + bytes(800) + whole[-100:]):
        cache.write_bytes(damaged)
        assert torch.equal(output(), wanted)
        assert cache.read_bytes() == whole


def test_a_finder_with_a_nan_is_refused(tmp_path):
    stored = checkpoint.load(catalog.locate(None, "find-text"), "find-text")
    stored.tensors["merge.0.0.weight"][0, 0, 0, 0] = float("nan")
    checkpoint.save(stored, tmp_path / "nan.safetensors")
    with pytest.raises(ModelError, match=r"nan\.safetensors.*not finite"):
        tfkit.TextReader(finder=tmp_path / "nan.safetensors")
