"""transcribe beside onnx-asr on the same weights in int8: WER and whole-process time.

python benchmarks/transcribe.py ONNX_MODEL DATA/speech-librispeech-dev [--fp32] [--long] [--hours] [--whisper CT2_MODEL]
"""

import argparse
from pathlib import Path

import jiwer
import numpy as np
import soundfile
from harness import WORK, header, peer, row, tfkit

from tfkit.media.audio import SAMPLE_RATE, read_audio
from tfkit.training import datasets, metrics


def as_wav(name, samples):
    """Everyone reads the same 16 kHz WAV files, since onnx-asr reads nothing else."""
    path = WORK / "speech" / f"{name}.wav"
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples.clip(-1, 1), SAMPLE_RATE)
    return path


def joined(clips, seconds):
    """The clips end to end, with uneven pauses of faint noise, until there are this many seconds."""
    rng, parts = np.random.default_rng(0), []
    pauses = rng.exponential(1, len(clips))
    pauses *= max(seconds - sum(map(len, clips)) / SAMPLE_RATE, 0.2 * len(clips)) / pauses.sum()
    for clip, pause in zip(clips, pauses, strict=True):
        parts += [clip, rng.normal(0, 3e-4, int(pause * SAMPLE_RATE)).astype(np.float32)]
    return np.concatenate(parts)


def most_lost(truth, heard):
    """The longest run of words that were said and have nothing in their place."""
    normal = metrics.normalizers()[0]
    chunks = jiwer.process_words(normal(truth), normal(heard)).alignments[0]
    return max((c.ref_end_idx - c.ref_start_idx for c in chunks if c.type == "delete"), default=0)


def compare(name, files, truths, tools):
    audio, ours = sum(soundfile.info(file).duration for file in files), None
    for tool, start in tools.items():
        run = start(*files)
        ours = ours or run
        pairs = list(zip(truths, run.texts, strict=True))
        wer, lost = metrics.word_error_rate(pairs)["wer"], max(most_lost(*pair) for pair in pairs)
        speed = run.seconds, audio / run.seconds, run.seconds / ours.seconds
        row(f"{name}, {audio:.0f} s", tool, wer, lost, *speed, round(run.megabytes))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("onnx_model", help="a folder that onnx-asr loads as nemo-conformer-tdt in int8")
    parser.add_argument("data", type=Path)
    parser.add_argument("--fp32", action="store_true", help="also run tfkit in fp32")
    parser.add_argument("--long", action="store_true", help="also join the clips into a 30-minute recording")
    parser.add_argument("--hours", action="store_true", help="also give tfkit that recording six times over")
    parser.add_argument("--whisper", help="also run this faster-whisper model, and transformers, on 20 clips")
    options = parser.parse_args()

    paths, truths = zip(*datasets.texts(options.data), strict=True)
    clips = [np.concatenate(list(read_audio(path)), 1).mean(0) for path in paths]
    files = [as_wav(path.stem, clip) for path, clip in zip(paths, clips, strict=True)]
    tools = {
        "tfkit": lambda *files: tfkit("transcribe", "--json", *files),
        "onnx-asr": lambda *files: peer("onnx_asr", options.onnx_model, *files),
    }
    one = min(range(len(clips)), key=lambda n: abs(len(clips[n]) - 10 * SAMPLE_RATE))
    for tool in tools.values():  # so that caches, ours and the system's, are warm
        tool(files[one])
    header("Input", "Tool", "WER", "Most words lost in a row", "Seconds", "x real time", "Time / tfkit's", "Peak MB")
    compare("One clip", [files[one]], [truths[one]], tools)
    fp32 = {"tfkit, fp32": lambda *files: tfkit("transcribe", "--json", "--precision", "fp32", *files)}
    compare(f"{len(files)} clips", files, truths, tools | (fp32 if options.fp32 else {}))
    if options.long:
        compare("One recording", [as_wav("joined", joined(clips, 1800))], [" ".join(truths)], tools)
    if options.hours:
        file = as_wav("hours", joined(clips * 6, 6 * 1800))
        compare("One recording", [file], [" ".join(truths * 6)], {"tfkit": tools["tfkit"]})
    if options.whisper:
        slower = {
            "tfkit": tools["tfkit"],
            "transformers, fp32": lambda *files: peer("transformers_parakeet", *files),
            "faster-whisper small": lambda *files: peer("faster_whisper", options.whisper, *files),
        }
        compare("20 clips", files[:: len(files) // 20][:20], truths[:: len(files) // 20][:20], slower)


if __name__ == "__main__":
    main()
