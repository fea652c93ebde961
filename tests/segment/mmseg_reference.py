"""Make mmseg_reference.json: what mmsegmentation's own SETR modules give for seeded weights.

pip install mmsegmentation==1.2.2 mmengine mmcv-lite ftfy
python -m tests.segment.mmseg_reference
"""

import json
import sys
import zlib
from pathlib import Path
from unittest.mock import MagicMock

import torch

REFERENCE = Path(__file__).with_suffix(".json")


def seeded(name, shape):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
    if name.endswith("num_batches_tracked"):
        return values.long()
    if len(shape) == 1:
        return 1 + 0.2 * values.clamp(-3, 3) if name.endswith(("weight", "running_var")) else 0.2 * values
    return values if name.endswith(("pos_embed", "cls_token")) else values * (2 / values[0].numel()) ** 0.5


def image():
    """Not the size of the position table, so that it is resized."""
    return torch.randn(1, 3, 48, 80, generator=torch.Generator().manual_seed(0))


def sampled(scores):
    return scores[0, :, 1 :: scores.shape[2] // 4, 2 :: scores.shape[3] // 5].flatten()


def main():
    import mmcv

    mmcv.__version__, sys.modules["mmcv.ops"] = "2.1.0", MagicMock()  # SETR uses none of its compiled operators
    from mmseg.models import MLANeck, SETRMLAHead, SETRUPHead, VisionTransformer

    layer_norm, shared = {"type": "LN", "eps": 1e-6}, {"num_classes": 3, "norm_cfg": {"type": "BN"}, "dropout_ratio": 0}
    reference = {}
    for decoder in ("naive", "pup", "mla"):
        mla = decoder == "mla"
        model = torch.nn.Module()
        model.backbone = VisionTransformer(
            64, 16, embed_dims=128, num_layers=4, num_heads=2, out_indices=(0, 1, 2, 3), with_cls_token=not mla,
            norm_cfg=layer_norm, interpolate_mode="bilinear",
        )  # fmt: skip
        if mla:
            model.neck = MLANeck([128] * 4, 8, norm_cfg={"type": "BN"}, act_cfg={"type": "ReLU"})
            inputs = {"in_channels": [8] * 4, "in_index": (0, 1, 2, 3)}
            model.decode_head = SETRMLAHead(mla_channels=4, channels=16, **inputs, **shared)
        else:
            stages = {"naive": (1, 4, 1), "pup": (4, 2, 3)}[decoder]
            model.decode_head = SETRUPHead(layer_norm, *stages, in_channels=128, channels=8, in_index=3, **shared)
        shapes = {name: list(tensor.shape) for name, tensor in model.state_dict().items()}
        model.load_state_dict({name: seeded(name, shape) for name, shape in shapes.items()})
        taps = model.eval().backbone(image())
        scores = model.decode_head(model.neck(taps) if mla else taps)
        reference[decoder] = {"shapes": shapes, "scores": [round(score, 5) for score in sampled(scores).tolist()]}
    REFERENCE.write_text(json.dumps(reference) + "\n")


if __name__ == "__main__":
    main()
