"""Windows, seams and formats, with no model."""

import io
import itertools

import av
import numpy as np
import torch
import webvtt
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import speech
from tfkit.transcribe import formats, hotwords, windows
from tfkit.transcribe.result import Heard, Segment, Transcript, Word, segments, stitch


def said(text, start=0.0, each=0.3):
    return [Word(word, start + n * each, start + (n + 1) * each, 1) for n, word in enumerate(text.split(" "))]


def transcript(*heard):
    return Transcript(tuple(segments(heard, heard[0].channel is not None)), heard[-1].end)


def test_windows_cover_a_long_recording_and_are_cut_in_pauses():
    samples, cutter = np.tile(speech() + np.float32(1e-3), 40)[None], windows.Cutter(0, None, None)
    cut = [window for at in range(0, samples.size, 999) for window in cutter.feed(samples[:, at : at + 999])]
    np.testing.assert_array_equal(np.concatenate([window.samples for window in [*cut, cutter.finish()]]), samples[0])
    assert all(12 <= window.end - window.start <= 30 for window in cut)
    assert all(np.ptp(window.samples[-800:]) < 0.01 for window in cut)


def test_a_word_on_a_seam_comes_once_wherever_the_two_windows_put_it():
    for early, late in itertools.product((-0.08, 0, 0.08), repeat=2):
        heard = [Heard(said("a b c d e", 9.4 + early), 10), Heard(said("b c d e f", 9.7 + late), 20)]
        assert [word.text for word in stitch(heard)] == list("abcdef")


def test_sentences_and_paragraphs():
    words = said("Dr. Lee came. Did she? Yes") + said("Later that day.", 9)
    assert [s.text for s in transcript(Heard(words, 20)).segments] == [
        "Dr. Lee came.",
        "Did she?",
        "Yes",
        "Later that day.",
    ]
    assert list(formats.paragraphs(transcript(Heard(words, 20)).segments)) == [
        "Dr. Lee came. Did she? Yes",
        "",
        "Later that day.",
    ]


def test_turns_are_labelled():
    call = transcript(Heard(said("Hello.") + said("Fine.", 2), 5, 1), Heard(said("Hi.", 1), 5, 2))
    assert [line for line in formats.paragraphs(call.segments) if line] == [
        "[Channel 1] Hello.",
        "[Channel 2] Hi.",
        "[Channel 1] Fine.",
    ]


timed_words = st.lists(
    st.tuples(st.text("ab,.", min_size=1, max_size=14), st.floats(0, 2), st.floats(0.02, 1.5)), max_size=60
)


@given(timed_words, timed_words, st.integers(16, 50), st.integers(1, 3))
def test_cues_keep_every_word_within_their_limits(left, right, width, count):
    def side(spec, channel):
        ends = itertools.accumulate(pause + length for _, pause, length in spec)
        return Heard(
            [Word(text, end - length, end, 1) for (text, _, length), end in zip(spec, ends, strict=True)], 300, channel
        )

    whole = transcript(side(left, 1), side(right, 2)) if right and count > 1 else transcript(side(left, None))
    cues = formats.cues(whole, width, count)
    assert all(len(cue.lines) <= count and max(map(len, cue.lines)) <= width for cue in cues)
    assert all(0 < cue.end - cue.start <= 7.001 for cue in cues)
    assert all(a.end <= b.start for a, b in itertools.pairwise(cues))
    shown = [word for cue in cues for word in " ".join(cue.lines).split() if word[0] in "ab,."]
    assert sorted(shown) == sorted(word.text for word in whole.words)


def test_subtitles_parse_and_text_stays_text():
    cues = formats.cues(transcript(Heard(said("<i>a</i> & b --> c.") + said("Next.", 3600), 3700)))
    captions = webvtt.from_string(formats.vtt(cues))
    assert [(c.start, c.text) for c in captions] == [
        ("00:00:00.000", "<i>a</i> & b --> c."),
        ("01:00:00.000", "Next."),
    ]
    for text in (formats.srt(cues), formats.vtt(cues)):
        with av.open(io.BytesIO(text.encode())) as file:
            shown = [cue.dialogue.decode() for packet in file.demux() if packet.size for cue in packet.decode()]
        assert [line.translate({0x2060: None}) for line in shown] == ["<i>a</i> & b --> c.", "Next."]


def test_the_table_has_whispers_columns_and_no_formulas():
    rows = [Segment((Word(text, 0.5, 1.25, 1),)) for text in ("=1+1", "a\tb", "-5")]
    assert (
        formats.table(Transcript(tuple(rows), 2))
        == "start\tend\ttext\n500\t1250\t'=1+1\n500\t1250\ta\\tb\n500\t1250\t-5\n"
    )


def test_hotwords_favour_any_spelling_of_them_and_nothing_else():
    pieces = [" Kof", " K", "o", "f", "i", "fi", " the", "fee"]
    boost = hotwords.automaton(["Kofi"], pieces, torch.device("cpu"))
    for spelling in ([" Kof", "i"], [" K", "o", "f", "i"]):
        state = 0
        for token in map(pieces.index, spelling[:-1]):
            assert not boost.bonus[state].any()
            state = int(boost.successor[state, token])
        assert [piece for piece, bonus in zip(pieces, boost.bonus[state], strict=True) if bonus] == ["i"]
