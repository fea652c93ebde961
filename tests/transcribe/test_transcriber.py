import os
import struct
import threading
import weakref

import numpy as np
import pytest

import tfkit
from tests.helpers import MEETING, SAID, bare, encoded, speech
from tfkit.transcribe import pauses, windows
from tfkit.transcribe.result import Word
from tfkit.transcribe.transcriber import _unless_imagined
from tfkit.transcribe.windows import Window

SPEECH = speech()


def test_words_have_times_and_confidences(transcriber, capfd):
    transcript = transcriber(MEETING)
    assert bare(transcript.text) == SAID
    assert transcript.duration == pytest.approx(len(SPEECH) / 16000, abs=0.001)
    assert len(transcript.segments) == 3
    times = [time for word in transcript.words for time in (word.start, word.end)]
    assert times == sorted(times)
    assert 0 <= times[0] < 0.5 < transcript.duration - 1 < times[-1] <= transcript.duration
    assert all(0 < word.confidence <= 1 for word in transcript.words)
    assert capfd.readouterr() == ("", "")


def test_quiet_padded_and_out_of_phase_twins_give_the_same_words(transcriber):
    padded = np.pad(SPEECH, (32_000, 21_111))
    plain, *twins = transcriber.map([SPEECH, SPEECH / 32, padded, np.stack([SPEECH, -SPEECH])])
    assert [bare(twin.text) for twin in twins] == [SAID] * 3
    assert twins[1].words[0].start == pytest.approx(plain.words[0].start + 2, abs=0.01)


def test_silence_noise_and_music_give_no_words(transcriber):
    rng, time = np.random.default_rng(0), np.arange(8000) / 16000
    notes = [
        sum(np.sin(2 * np.pi * f * n * time) / n for n in (1, 2, 3)) * np.exp(-5 * time) for f in (262, 330, 392, 523)
    ]
    sounds = [np.zeros(0), np.zeros(1), np.zeros(80_000), rng.normal(0, 1e-3, 48_000), np.concatenate(notes * 2) / 4]
    assert [transcript.text for transcript in transcriber.map(sounds)] == [""] * 5


@pytest.mark.parametrize("has_pauses", [True, False])
def test_no_word_is_lost_or_doubled_at_a_seam(transcriber, monkeypatch, has_pauses):
    monkeypatch.setattr(windows, "LONGEST", 9 * 16000)
    monkeypatch.setattr(windows, "SHORTEST", 4 * 16000)
    if not has_pauses:
        monkeypatch.setattr(windows, "quietest", lambda samples, first, last: (last - 5000, False))
    assert bare(transcriber(np.tile(SPEECH, 3)).text) == " ".join([SAID] * 3)


def test_words_keep_their_times_across_a_pause_that_is_left_out(transcriber):
    sound = np.concatenate([SPEECH, np.zeros(9 * 16000), SPEECH]) + np.random.default_rng(0).normal(
        0, 1e-3, 2 * len(SPEECH) + 9 * 16000
    )
    assert len(pauses.shorten(sound)[0]) < 2 * len(SPEECH) + 16000
    transcript = transcriber(sound)
    assert bare(transcript.text) == f"{SAID} {SAID}"
    starts = [segment.start for segment in transcript.segments]
    assert np.subtract(starts[3:], starts[:3]) == pytest.approx(len(SPEECH) / 16000 + 9, abs=0.25)


def test_a_voice_as_faint_as_the_hiss_is_no_pause():
    faint = SPEECH / 50
    sound = np.concatenate([SPEECH, faint]) + np.random.default_rng(0).normal(0, faint.std(), 2 * len(SPEECH))
    spoken = np.flatnonzero(np.abs(faint) > faint.std()) + len(SPEECH)
    assert set(spoken // pauses.FRAME) <= set(pauses.shorten(sound)[1])


def test_ten_hours_in_flat_memory_with_every_word_once(transcriber, monkeypatch):
    """The words are beeps, one every 0.7 s, from a pipe, and the model is an ear for beeps."""
    time, repeats = np.arange(7 * 16000) / 16000, 36_000 // 7
    beeps = np.sin(2 * np.pi * 440 * time) * (time % 0.7 > 0.3) * 9000 + np.resize([0, 9, 0, -9, 5], len(time))
    data, (pipe_out, pipe_in) = beeps.astype("<i2").tobytes(), os.pipe()
    written, alive, held = [0], weakref.WeakValueDictionary(), []

    def write():
        with open(pipe_in, "wb") as pipe:
            pipe.write(
                struct.pack("<4si8sIHHIIHH4si", b"RIFF", -1, b"WAVEfmt ", 16, 1, 1, 16000, 32000, 2, 16, b"data", -1)
            )
            for _ in range(repeats):
                written[0] += pipe.write(data) / 32000

    def hear(window):
        alive[window.start] = window.samples
        held.append(written[0] - window.start + 30 * len(alive))
        edges = np.flatnonzero(np.diff(windows.levels(window.samples) > -45, prepend=False, append=False))
        return [Word("beep", start, end, 1) for start, end in (window.start + edges.reshape(-1, 2) / 50).tolist()]

    monkeypatch.setattr(transcriber, "_words", lambda batch: list(map(hear, batch)))
    threading.Thread(target=write, daemon=True).start()
    with open(pipe_out, "rb") as pipe:
        starts = [word.start for word in transcriber(pipe).words]
    np.testing.assert_allclose(starts, 0.3 + 0.7 * np.arange(10 * repeats), atol=0.05)
    assert max(held) < 1200  # seconds of sound


def test_speech_that_gave_no_words_is_decoded_again(transcriber, monkeypatch):
    decode, calls = transcriber._words, []

    def forgetful(batch):
        calls.append(batch)
        return [[w for w in words if len(calls) > 1 or w.start < 1.6] for words in decode(batch)]

    monkeypatch.setattr(transcriber, "_words", forgetful)
    assert bare(transcriber(SPEECH).text) == SAID


def test_a_range_of_one_side_of_a_call():
    call = encoded([np.stack([np.pad(SPEECH, (0, len(SPEECH))), np.pad(SPEECH, (len(SPEECH), 0))])], "wav", "pcm_s16le")
    segments = tfkit.Transcriber(split_channels=True, start=5.4, end=9.2)(call).segments
    assert [(s.channel, bare(s.text)) for s in segments] == [
        (1, "please bring your notes"),
        (2, "good morning everyone"),
    ]
    assert segments[1].start == pytest.approx(len(SPEECH) / 16000, abs=0.3)


@pytest.mark.parametrize(
    ("seconds", "confidence", "is_kept"), [(0.4, 0.55, True), (0.4, 0.3, False), (6, 0.55, False), (6, 0.9, True)]
)
def test_a_lone_word_must_be_surer_among_other_sounds(seconds, confidence, is_kept):
    samples = np.random.default_rng(0).normal(0, 1e-3, 160_000)
    samples[: int(seconds * 16_000)] *= 100
    assert bool(_unless_imagined(Window(samples, 0, 10), [Word("Yeah.", 0, 0.4, confidence)])) == is_kept
