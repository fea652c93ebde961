import numpy as np
import pytest

import tfkit
from tests.helpers import MEETING, SAID, bare, encoded, speech
from tfkit.transcribe import windows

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
