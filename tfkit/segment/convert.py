"""Published segmenters as tfkit checkpoints: mmsegmentation's SETR, and DINOv2's linear heads."""

import hashlib
import math
import pickle
import re
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tfkit.errors import ModelError, cause
from tfkit.models.setr import Decoder, Setr, SetrConfig
from tfkit.runtime import catalog, checkpoint
from tfkit.runtime.header import reading
from tfkit.segment import weights
from tfkit.segment.classes import OTHER

_NEVER = -1e4
"""The score of "other", which we put in front of a published model's classes."""

_MMSEG_NAMES = {
    r"^backbone\.patch_embed\.projection": "encoder.patch_embed",
    r"^backbone\.layers": "encoder.blocks",
    r"^backbone": "encoder",
    r"\.ln(\d)": r".norm\1",
    r"attn\.attn\.in_proj_": "attn.qkv.",
    r"attn\.attn\.out_proj": "attn.proj",
    r"ffn\.layers\.0\.0": "mlp.fc1",
    r"ffn\.layers\.1": "mlp.fc2",
    r"^decode_head\.norm": "decoder.norm",
    r"^decode_head\.conv_seg": "decoder.classifier",
    r"^neck\.norm\.(\d)": r"decoder.project.\1.0",
    r"^neck\.mla\.channel_proj\.(\d)": r"decoder.project.\1.1",
    r"\.conv\.": ".0.",
    r"\.bn\.": ".1.",
}


class _Inert:
    """Stands in for whatever else a pickle names, such as a trainer's history, and does nothing."""

    def __init__(self, *_: Any, **__: Any) -> None: ...
    def __setstate__(self, _: Any) -> None: ...


def _read(path: Path) -> tuple[dict[str, Tensor], Sequence[str] | None]:
    """The tensors, and the class names if the file has them."""
    if path.suffix == ".safetensors":
        return checkpoint.read_tensors(path)[0], None
    try:
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
        with torch.serialization.safe_globals([(type("Inert", (_Inert,), {}), name) for name in foreign]):
            stored = torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ModelError(
            f"{path}: not a PyTorch checkpoint, or one that cannot be read without running code"
        ) from error
    except Exception as error:
        raise ModelError(f"{path}: not a PyTorch checkpoint, or a damaged one: {cause(error)[:200]}") from error
    with reading(path):
        meta = stored.get("meta") or {}
        names = meta.get("CLASSES") or meta.get("dataset_meta", {}).get("classes")
        return {k: v for k, v in stored.get("state_dict", stored).items() if isinstance(v, Tensor)}, names


def _from_dinov2_head(tensors: dict[str, Tensor]) -> tuple[SetrConfig, dict[str, Tensor], dict[str, Any]]:
    """Its BatchNorm is folded into its convolution."""
    weight, bias = tensors["decode_head.conv_seg.weight"].flatten(1).float(), tensors["decode_head.conv_seg.bias"]
    if weight.shape[1] != weights.DINOV2_SMALL.width:
        raise ValueError(f"only the linear heads of DINOv2-small are known, and this takes {weight.shape[1]} features")
    scale, shift, mean, variance = (
        tensors[f"decode_head.bn.{n}"] for n in ("weight", "bias", "running_mean", "running_var")
    )
    scale = scale / (variance + 1e-5).sqrt()
    ours = {k: v for k, v in weights.dinov2(**weights.default_encoder()).items() if k.startswith("decoder.")}
    ours["decoder.classifier.weight"] = (weight * scale)[..., None, None]
    ours["decoder.classifier.bias"] = bias + weight @ (shift - mean * scale)
    settings = {"size": 512, "window": 512, "stride": 341, "encoder": weights.default_encoder()}
    return replace(weights.DINOV2_SMALL, decoder="linear"), ours, settings


def _from_mmseg(tensors: dict[str, Tensor]) -> tuple[SetrConfig, dict[str, Tensor], dict[str, Any]]:
    tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith("auxiliary_head.")}
    is_mla = "neck.norm.0.weight" in tensors
    first = tensors["neck.mla.channel_proj.0.conv.weight" if is_mla else "decode_head.up_convs.0.0.conv.weight"]
    decoder: Decoder = "mla" if is_mla else "naive" if first.shape[-1] == 1 else "pup"
    rules = {r"^decode_head\.up_convs\.(\d)\.0": r"decoder.stages.\1"}
    if is_mla:  # whose streams count from the deepest tap, and ours from the shallowest
        rules = {rf"^neck\.mla\.feat_extract\.{n}": f"decoder.streams.{3 - n}.0" for n in range(4)}
        rules |= {
            rf"^decode_head\.up_convs\.{n}\.{m}": f"decoder.streams.{3 - n}.{m + 1}" for n in range(4) for m in (0, 1)
        }
    ours = weights.renamed(tensors, rules | _MMSEG_NAMES)
    width, _, patch, _ = ours["encoder.patch_embed.weight"].shape
    ours.setdefault("encoder.patch_embed.bias", torch.zeros(width))
    grid = math.isqrt(ours["encoder.pos_embed"].shape[1])
    if ours["encoder.pos_embed"].shape[1] == grid**2:  # saved with no place for the class token
        ours["encoder.pos_embed"] = torch.nn.functional.pad(ours["encoder.pos_embed"], (0, 0, 1, 0))
    config = SetrConfig(
        width=width,
        depth=sum(bool(re.fullmatch(r"encoder\.blocks\.\d+\.norm1\.weight", name)) for name in ours),
        heads=max(1, width // 64),
        patch=patch,
        grid=grid,
        class_token=not is_mla,
        decoder=decoder,
        channels=len(first),
        stages=sum(bool(re.fullmatch(r"decoder\.stages\.\d\.0\.weight", name)) for name in ours),
    )
    window = grid * patch  # 512 for ADE20K, 768 for Cityscapes, whose photos are 1024 high
    return config, ours, {"size": 1024 if window == 768 else window, "window": window, "stride": window * 2 // 3}


def convert(path: Path, names: Sequence[str] | None = None) -> checkpoint.Checkpoint:
    tensors, stored_names = _read(path)
    is_head = "decode_head.bn.weight" in tensors
    if not is_head and "backbone.pos_embed" not in tensors:
        raise ModelError(f"{path}: neither an mmsegmentation SETR nor a DINOv2 linear head")
    with reading(path):
        config, ours, settings = (_from_dinov2_head if is_head else _from_mmseg)(tensors)
        weight, bias = ours["decoder.classifier.weight"], ours["decoder.classifier.bias"]
        names = names or stored_names or (catalog.entries()["ade150"].class_names if len(bias) == 150 else None)
        if names is None or len(names) != len(bias) or len(bias) > 254:
            raise ModelError(f"{path}: it has {len(bias)} classes; name them, at most 254, one a line, with --classes")
        ours["decoder.classifier.weight"] = torch.cat([torch.zeros_like(weight[:1]), weight])
        ours["decoder.classifier.bias"] = torch.cat([torch.full_like(bias[:1], _NEVER), bias])
        config = replace(config, outputs=len(bias) + 1)
        if not is_head:
            checkpoint.skeleton(Setr, config).load_state_dict(ours, assign=True)
        described = weights.Settings([OTHER, *(str(name).strip() for name in names)], **settings)
    return checkpoint.Checkpoint("segment", asdict(config), ours, asdict(described))


def fetch_published(entry: catalog.Entry) -> None:
    """Download and convert a catalog entry that is published in another format, unless that is done."""
    target = catalog.locate(entry.name, entry.task)
    if target.exists():
        return
    import tempfile
    import urllib.request

    try:
        with urllib.request.urlopen(str(entry.url), timeout=60) as response:
            data = response.read(entry.download_mb * 10**6)
    except OSError as error:
        raise ModelError(f"{entry.name}: cannot download {entry.url}: {cause(error)}") from error
    if hashlib.sha256(data).hexdigest() != entry.sha256:
        raise ModelError(f"{entry.name}: {entry.url} is not the file that the catalog pins")
    with tempfile.TemporaryDirectory() as folder:
        (published := Path(folder) / "published.pth").write_bytes(data)
        checkpoint.save(convert(published, entry.class_names), target, half=False)
