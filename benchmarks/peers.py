"""The peers, each as the short script that its user would write. Texts go to standard output as JSON Lines.

python benchmarks/peers.py NAME ARGUMENT...
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path


def emit(text):
    print(json.dumps({"text": text}))


def onnx_asr(model, *wavs):
    """Recordings over a minute long are cut into 20 s windows."""
    import onnx_asr
    import soundfile

    recognizer = onnx_asr.load_model("nemo-conformer-tdt", model, quantization="int8")
    for path in wavs:
        size = 20 * 16000 if soundfile.info(path).duration > 60 else 60 * 16000
        emit(" ".join(recognizer.recognize(block) for block in soundfile.blocks(path, size, dtype="float32")))


def faster_whisper(model, *wavs):
    import soundfile
    from faster_whisper import WhisperModel

    whisper = WhisperModel(model, "cpu", compute_type="int8", cpu_threads=os.cpu_count())
    for path in wavs:
        segments, _ = whisper.transcribe(soundfile.read(path, dtype="float32")[0], "en", beam_size=1)
        emit("".join(segment.text for segment in segments))


def transformers_parakeet(*wavs):
    import soundfile
    from transformers import AutoModelForTDT, AutoProcessor

    name = "nvidia/parakeet-tdt-0.6b-v3"
    processor, model = AutoProcessor.from_pretrained(name), AutoModelForTDT.from_pretrained(name)
    for path in wavs:
        inputs = processor(soundfile.read(path, dtype="float32")[0], sampling_rate=16000, return_tensors="pt")
        emit(processor.batch_decode(model.generate(**inputs).sequences, skip_special_tokens=True)[0])


def rapidocr(kind, *images):
    from PIL import Image
    from rapidocr import RapidOCR

    ocr, whole = RapidOCR(params={"Global.log_level": "error"}), kind == "pages"
    for path in images:
        emit("\n".join(ocr(Image.open(path).convert("RGB"), use_det=whole, use_cls=whole).txts or ()))


def tesseract(*images):
    """One process for all, on one thread, which is its fastest on few cores."""
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as listing:
        listing.write("\n".join(images))
        listing.flush()
        environment = os.environ | {"OMP_THREAD_LIMIT": "1"}
        output = subprocess.run(["tesseract", listing.name, "-"], capture_output=True, check=True, env=environment)
    for page in output.stdout.decode().split("\f")[: len(images)]:
        emit(page)


def _segformer_b0():
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    return SegformerForSemanticSegmentation(SegformerConfig(num_labels=150)).eval()


def _write_masks(scores_of, out, images):
    """Labels are chosen before they are enlarged, which is the quickest way to a mask of the photo's size."""
    import numpy as np
    from PIL import Image

    Path(out).mkdir(parents=True, exist_ok=True)
    for path in images:
        photo = Image.open(path).convert("RGB")
        pixels = (np.asarray(photo.resize((512, 512), Image.Resampling.BILINEAR), np.float32) - 115) / 58
        ids = scores_of(np.ascontiguousarray(pixels.transpose(2, 0, 1)[None]))[0].argmax(0).astype(np.uint8)
        mask = Image.fromarray(ids).resize(photo.size, Image.Resampling.NEAREST)
        mask.save(Path(out) / f"{Path(path).stem}.png", compress_level=1)


def segformer(out, *images):
    """Random weights, which take as long as trained ones."""
    import torch

    model = _segformer_b0()
    with torch.inference_mode():
        _write_masks(lambda x: model(torch.from_numpy(x)).logits.numpy(), out, images)


def export_segformer(target):
    import torch

    torch.onnx.export(_segformer_b0(), (torch.zeros(1, 3, 512, 512),), target, input_names=["x"], dynamo=False)


def segformer_onnx(model, out, *images):
    import onnxruntime

    session = onnxruntime.InferenceSession(model)
    _write_masks(lambda x: session.run(None, {"x": x})[0], out, images)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
