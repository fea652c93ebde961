import socket
import struct

import numpy as np
import pytest
import soxr

from tests.helpers import MEETING, encoded, speech
from tfkit import InputError
from tfkit.media.audio import read_audio
from tfkit.transcribe.windows import levels, mix

SPEECH = speech()


def read(source, **options):
    return np.concatenate(list(read_audio(source, **options)), 1)


def likeness(samples):
    """How well the loudness under 3 kHz follows the sample's, allowing for a codec's delay."""
    low = (soxr.resample(soxr.resample(sound, 16000, 6000), 6000, 16000) for sound in (samples[0], SPEECH))
    heard, wanted = (levels(sound, 3).clip(-50) for sound in low)
    return max(np.corrcoef(heard[delay : delay + 300], wanted[:300])[0, 1] for delay in range(6))


@pytest.mark.parametrize(
    ("container", "codec", "rate"),
    [
        ("ipod", "aac", 44100),
        ("matroska", "flac", 96000),
        ("webm", "libopus", 48000),
        ("ogg", "libopus", 16000),
        ("mp3", "libmp3lame", 22050),
        ("mpegts", "mp2", 32000),
        ("wav", "pcm_mulaw", 8000),
        ("wav", "pcm_u8", 11025),
        ("wav", "pcm_s24le", 192000),
        ("wav", "pcm_f32le", 48000),
        ("aiff", "pcm_s32be", 16000),
    ],
)
def test_containers_rates_and_depths(container, codec, rate):
    samples = read(encoded([soxr.resample(SPEECH, 16000, rate)], container, codec, rate))
    assert samples.shape[1] == pytest.approx(len(SPEECH), abs=2400)
    assert likeness(samples) > 0.95


@pytest.mark.parametrize("gains", [(0, 1), (1, -1), (1, 1), (0, 0, 0, 0, 0, 1, 0, 0)])
def test_channels_mix_to_the_mono_twin(gains):
    samples = mix(read(encoded([np.outer(gains, SPEECH)], "wav", "pcm_f32le")))
    np.testing.assert_allclose(samples, SPEECH, atol=1e-6)


@pytest.mark.parametrize("claimed", [0, 0x7FFF_F000, 0xFFFF_FFFF])
def test_a_wav_with_no_true_length_is_read_to_its_end(claimed):
    data = bytearray(MEETING.read_bytes())
    for at in (4, data.index(b"data") + 4):
        data[at : at + 4] = struct.pack("<I", claimed)
    assert read(bytes(data)).shape[1] == len(SPEECH)


def test_amr():
    """No encoder ships with PyAV, so these are 50 blank frames of 20 ms."""
    assert read(b"#!AMR\n" + (b"\x3c" + bytes(31)) * 50).shape == (1, 16_000)


def test_a_tag_that_is_not_utf8():
    frame = b"TIT2" + struct.pack(">IH", 6, 0) + b"\x03caf\xe9\xff"
    tag = b"ID3\x04\0\0" + struct.pack(">I", len(frame)) + frame
    assert likeness(read(tag + encoded([SPEECH], "mp3", "libmp3lame", options={"id3v2_version": "0"}))) > 0.95


def test_sound_that_starts_late_or_drops_out_keeps_its_place():
    data = encoded([np.ones(48_000) / 2], "matroska", "pcm_s16le", starts=[2, 3, 7], video_seconds=9)
    assert read(data)[0, 8000::16000].round(1).tolist() == [0, 0, 0.5, 0.5, 0, 0, 0, 0.5]


def test_tracks():
    data = encoded([np.full(16_000, 0.25), np.full(16_000, 0.5)], "matroska", "pcm_s16le", default=1)
    assert [read(data, track=track).mean() for track in (None, 1, 2)] == [0.5, 0.25, 0.5]
    with pytest.raises(InputError, match="no sound track 3, only 2"):
        read(data, track=3)
    with pytest.raises(InputError, match="no sound track"):
        read(encoded([], "mp4", "aac", video_seconds=1))


@pytest.mark.parametrize(
    ("container", "codec"),
    [("wav", "pcm_s16le"), ("flac", "flac"), ("mp3", "libmp3lame"), ("ipod", "aac"), ("matroska", "flac")],
)
def test_a_truncated_file_is_not_passed_off_as_whole(container, codec):
    data = encoded([SPEECH], container, codec)
    with pytest.raises(InputError, match=r"truncated|damaged"):
        read(data[: len(data) // 2])


def test_a_playlist_opens_nothing(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for target in (MEETING, f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"):
            for name, text in {
                "a.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:8,\n{target}\n#EXT-X-ENDLIST\n",
                "a.mp3": f"ffconcat version 1.0\nfile '{target}'\n",
            }.items():
                (tmp_path / name).write_text(text)
                with pytest.raises(InputError, match="not audio"):
                    read(tmp_path / name)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_arrays():
    as_integers = np.rint(np.stack([SPEECH, SPEECH], 1) * 32768).astype(np.int16)
    np.testing.assert_array_equal(read(as_integers), [SPEECH, SPEECH])
    assert likeness(read((soxr.resample(SPEECH, 16000, 44100), 44100))) > 0.99
