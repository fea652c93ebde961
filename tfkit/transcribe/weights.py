"""Loading a Parakeet checkpoint as the hub publishes it, and keeping its int8 form for later starts."""

import contextlib
import hashlib
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from tfkit.errors import ModelError
from tfkit.models.conformer import SUBSAMPLING, Conformer, ConformerConfig
from tfkit.models.speech_decoders import Ctc, DecoderConfig, Tdt
from tfkit.runtime import catalog, checkpoint, int8
from tfkit.runtime.atomic import replacing
from tfkit.runtime.header import read_header, read_metadata, reading
from tfkit.runtime.precision import DTYPES, dense_layers, has_fast_bf16, set_int8
from tfkit.runtime.threads import Ahead
from tfkit.transcribe import feed_forward

CACHE_VERSION = 2

# Our names to the hub's, in order.
_PUBLISHED = {
    r"subsampling\.strided\.0": "subsampling.layers.0",
    r"subsampling\.strided\.1": "subsampling.layers.2",
    r"subsampling\.pointwise\.0": "subsampling.layers.3",
    r"subsampling\.strided\.2": "subsampling.layers.5",
    r"subsampling\.pointwise\.1": "subsampling.layers.6",
    r"\.blocks\.": ".layers.",
    r"ffn(\d)": r"feed_forward\1",
    r"\.fc(\d)": r".linear\1",
    r"norm_mhsa": "norm_self_att",
    r"mhsa\.relative": "self_attn.relative_k_proj",
    r"mhsa\.proj": "self_attn.o_proj",
    r"mhsa\.([uv])$": r"self_attn.bias_\1",
    r"mhsa\.qkv": "self_attn.{}_proj",
    r"conv\.pointwise(\d)": r"conv.pointwise_conv\1",
    r"conv\.depthwise": "conv.depthwise_conv",
    r"decoder\.head": "ctc_head",
    r"decoder\.embedding": "decoder.embedding.weight",
    r"decoder\.from_encoder": "encoder_projector",
    r"decoder\.from_predictor": "decoder.decoder_projector",
    r"decoder\.joint": "joint.head",
    r"decoder\.lstm\.(\d+)\.(\w+)": r"decoder.lstm.\2_{}_l\1",
}


class SpeechModel(nn.Module):
    def __init__(self, encoder: Conformer, decoder: Ctc | Tdt) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder


def skeleton(config: dict[str, Any]) -> SpeechModel:
    if (kind := config.get("model_type")) not in ("parakeet_tdt", "parakeet_ctc"):
        raise ValueError(f"it is a {kind} model, and transcribe runs parakeet_tdt and parakeet_ctc")
    published = config["encoder_config"]
    if published["subsampling_factor"] != SUBSAMPLING:
        raise ValueError(f"it subsamples by {published['subsampling_factor']}, not {SUBSAMPLING}")
    encoder = ConformerConfig(
        mels=published["num_mel_bins"],
        width=published["hidden_size"],
        hidden=published["intermediate_size"],
        layers=published["num_hidden_layers"],
        heads=published["num_attention_heads"],
        kernel=published["conv_kernel_size"],
        channels=published["subsampling_conv_channels"],
        bias=published["attention_bias"],
        convolution_bias=published.get("convolution_bias", True),
        scale_input=published["scale_input"],
    )
    if kind == "parakeet_ctc":
        return SpeechModel(
            checkpoint.skeleton(Conformer, encoder),
            checkpoint.skeleton(Ctc, DecoderConfig(config["vocab_size"], encoder.width)),
        )
    sizes = (
        config[name] for name in ("decoder_hidden_size", "num_decoder_layers", "durations", "max_symbols_per_step")
    )
    decoder = DecoderConfig(config["vocab_size"], encoder.width, *sizes)
    return SpeechModel(checkpoint.skeleton(Conformer, encoder), checkpoint.skeleton(Tdt, decoder))


def _published_tensors(path: Path, model: SpeechModel, backend: str) -> Iterator[tuple[str, Tensor]]:
    """Each of the model's tensors in turn, so that 2.5 GB of fp32 need never be in memory at once."""
    with safe_open(path, "pt", backend=backend) as file:
        unused = set(file.keys())

        def take(name: str) -> Tensor:
            unused.remove(name)
            return file.get_tensor(name)

        for name, wanted in model.state_dict().items():
            source = name
            for pattern, replacement in _PUBLISHED.items():
                source = re.sub(pattern, replacement, source)
            if ".qkv." in name:
                tensor = torch.cat([take(source.format(part)) for part in "qkv"])
            elif ".lstm." in name:
                pair = [take(source.format(part)) for part in ("ih", "hh")]
                tensor = torch.cat(pair, 1) if name.endswith("weight") else pair[0] + pair[1]
            else:
                tensor = take(source)
            if tensor.squeeze().shape != wanted.squeeze().shape:
                raise ValueError(f"{source} is {tuple(tensor.shape)}, which does not fit its config")
            yield name, tensor.reshape(wanted.shape)
        if unused:
            raise ValueError(f"it has tensors that its config does not, such as {min(unused)}")


def _checksum(tensor: Tensor) -> int:
    """Enough to notice a damaged cache, at the speed of memory."""
    data = tensor.reshape(-1).view(torch.uint8)
    return int(data.view(torch.int64).sum()) if len(data) % 8 == 0 else zlib.crc32(data.numpy().data)


def _fill_int8(model: SpeechModel, tensors: Iterator[tuple[str, Tensor]]) -> None:
    """A layer's `.scale` and `.bias` come before its `.weight`, which is copied and let go at once."""
    dense, rest = set(dense_layers(model)), dict[str, Tensor]()
    for name, tensor in tensors:
        layer, _, kind = name.rpartition(".")
        if layer in dense and kind == "weight":
            set_int8(model, layer, tensor, rest.pop(f"{layer}.scale"), rest.pop(f"{layer}.bias", None))
        else:
            rest[name] = tensor
    model.load_state_dict(rest, assign=True)
    if has_fast_bf16(torch.device("cpu")):  # for the products that int8 would harm
        for part in (model.encoder.subsampling, *(block.mhsa for block in model.encoder.blocks)):
            part.bfloat16()  # type: ignore[union-attr]


def _cached_tensors(cache: Path) -> Iterator[tuple[str, Tensor]]:
    with safe_open(cache, "pt", backend="pread") as file:
        checksums = json.loads(file.metadata()["checksums"])
        for name in sorted(checksums):
            tensor = file.get_tensor(name)
            if _checksum(tensor) != checksums[name]:
                raise ValueError(f"{name} is damaged")
            yield name, tensor


def _load_int8(path: Path, config: dict[str, Any], allowed: int8.Range) -> SpeechModel:
    status = path.stat()
    key = f"{path.resolve()} {status.st_size} {status.st_mtime_ns} {allowed}".encode(errors="replace")
    cache = catalog.cache_folder() / f"int8-{hashlib.sha256(key).hexdigest()[:20]}.v{CACHE_VERSION}.safetensors"
    with contextlib.suppress(OSError, SafetensorError, ValueError, KeyError, TypeError, RuntimeError):
        with contextlib.closing(Ahead(_cached_tensors(cache), 32)) as cached:  # read while the last is copied
            _fill_int8(model := skeleton(config), cached)
        return model

    model, tensors = skeleton(config), {}
    dense = dense_layers(model)
    for name, tensor in feed_forward.rewritten(_published_tensors(path, model, "pread")):
        if (layer := name.removesuffix(".weight")) in dense:
            integers, scale = int8.quantize(tensor, allowed)
            tensors[name], tensors[f"{layer}.scale"] = integers.T.contiguous(), scale
        else:
            tensors[name] = tensor.float() if tensor.is_floating_point() else tensor
    # With no room for the cache the model still runs, and is prepared again next time.
    with contextlib.suppress(OSError, SafetensorError), replacing(cache) as scratch:
        for other in cache.parent.glob("int8-*.safetensors"):
            if other.suffixes != cache.suffixes:  # another version's
                other.unlink(missing_ok=True)
        save_file(tensors, scratch, {"checksums": json.dumps({name: _checksum(t) for name, t in tensors.items()})})
    _fill_int8(model, ((name, tensors.pop(name)) for name in sorted(tensors)))
    return model


def load(path: Path, device: torch.device, precision: str) -> tuple[SpeechModel, list[str]]:
    """The model, and the text of each of its tokens but the blank."""
    if "tfkit" in read_metadata(path):
        raise ModelError(f"{path}: this checkpoint is for {read_header(path)['task']}, not transcribe")
    with reading(path):
        config = json.loads(path.with_name("config.json").read_bytes())
        if precision == "int8" and (allowed := int8.exact_range()):
            model = _load_int8(path, config, allowed)
        else:
            model, dtype = skeleton(config), DTYPES[precision]
            in_place = device.type == "cpu" and precision == "fp32"
            tensors = {
                name: tensor.to(device).to(dtype if tensor.is_floating_point() else tensor.dtype)
                for name, tensor in _published_tensors(path, model, "mmap" if in_place else "pread")
            }
            model.load_state_dict(tensors, assign=True)
        vocabulary = json.loads(path.with_name("tokenizer.json").read_bytes())["model"]["vocab"]
        by_id = {number: piece for piece, number in vocabulary.items()}
        pieces = [by_id[n] for n in range(model.decoder.config.tokens - 1)]
    return model, ["" if re.fullmatch("<.+>", piece) else piece.replace("▁", " ") for piece in pieces]
