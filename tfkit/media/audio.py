"""Any recording, as a stream of 16 kHz blocks on the timeline that a player shows."""

import os
import struct
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from tfkit.errors import InputError, cause
from tfkit.media.source import opened

SAMPLE_RATE = 16_000
MAX_HOURS = 240
MAX_CHANNELS = 64

AudioSource = str | os.PathLike[str] | bytes | IO[bytes] | np.ndarray | tuple[np.ndarray, int]
"""A file, samples at 16 kHz, or samples and their rate."""

# Only containers that hold their own sound. FFmpeg would also follow playlists to other files and URLs.
_CONTAINERS = (
    "wav,w64,aiff,au,caf,flac,ogg,mp3,aac,loas,ac3,eac3,dts,amr,mov,matroska,avi,asf,flv,mpeg,mpegts,mxf,rm,"
    "nistsphere,voc,wv,ape,tta,dss,gsm,qcp"
)
_OPTIONS = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
_GAP_SECONDS = 0.25
"""A longer jump in a track's timestamps is a dropout, and becomes silence."""
_BLOCK_SECONDS = 4


class _Unnamed:
    """A file without its name, so that the content alone decides the format."""

    def __init__(self, file: IO[bytes]) -> None:
        self.read, self.seekable = file.read, file.seekable
        self._file = file

    def seek(self, offset: int, whence: int) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError, OverflowError):  # a damaged index; FFmpeg expects a status, not an exception
            return -1

    def tell(self) -> int:
        return self._file.tell()


def read_audio(
    source: AudioSource, track: int | None = None, on_length: Callable[[float], None] | None = None
) -> Iterator[np.ndarray]:
    """Blocks (channels, samples) of float32. `track` counts the file's sound tracks from 1.

    `on_length` is told the seconds that the header promises, if it does.
    """
    import av

    if isinstance(source, np.ndarray | tuple):
        yield from _from_array(*(source if isinstance(source, tuple) else (source, SAMPLE_RATE)))
        return
    # MP4 may keep its index at the end, so it cannot be read from a pipe as it comes.
    with opened(source, rewindable=_is_mp4) as file:
        _check_wav(file)
        # Before version 19, PyAV fails on a tag that is not UTF-8 unless it is told not to.
        lenient = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
        try:
            container = av.open(_Unnamed(file), "r", options=_OPTIONS, **lenient)  # type: ignore[call-overload]
        except av.FFmpegError as error:
            raise InputError("not audio or video in a known format, or its header is damaged or missing") from error
        with container:
            if on_length and container.duration and file.seekable():
                on_length(container.duration / 1e6)
            try:
                yield from _decode(container, _pick_track(container, track))
            except (av.FFmpegError, ValueError) as error:
                raise InputError(f"damaged audio: {cause(error)}") from error


def _is_mp4(head: bytes) -> bool:
    return head[4:8] == b"ftyp"


def _check_wav(file: IO[bytes]) -> None:
    """FFmpeg reads a WAV that was cut short as if it were whole."""
    if not file.seekable():
        return
    start, head = file.tell(), file.read(12)
    size = file.seek(0, os.SEEK_END) - start
    file.seek(start)
    if head[:4] == b"RIFF" and head[8:] == b"WAVE":
        (promised,) = struct.unpack("<I", head[4:8])
        # Programs that write to a pipe cannot know the length, and give about 2 or 4 GiB.
        if size + 4096 < promised < 0x7FFF_0000:
            raise InputError(f"truncated: it has {size} of its {promised + 8} bytes")


def _pick_track(container: Any, track: int | None) -> Any:
    import av

    tracks = container.streams.audio
    if not tracks:
        raise InputError("it has no sound track")
    if track is None:
        stream = next((stream for stream in tracks if stream.disposition & av.stream.Disposition.default), tracks[0])
    elif track > len(tracks):
        raise InputError(f"it has no sound track {track}, only {len(tracks)}")
    else:
        stream = tracks[track - 1]
    if stream.codec_context is None:
        raise InputError("its sound is in a codec that cannot be decoded")
    return stream


def _frames(container: Any, stream: Any) -> Iterator[Any]:
    """Like a player, pass over the odd packet that is not sound, such as a tag in mid-file."""
    import av

    good = bad = 0
    for packet in container.demux(stream):
        try:
            yield from packet.decode()
            good += 1
        except av.InvalidDataError:
            bad += 1
    if bad > 2 + good / 100 or (bad and not good):
        raise InputError(f"damaged audio: {bad} of its {good + bad} packets cannot be decoded")


def _decode(container: Any, stream: Any) -> Iterator[np.ndarray]:
    origin = (container.start_time or 0) / 1e6
    converter, clock = _Converter(), 0.0
    for frame in _frames(container, stream):
        gap = 0 if frame.time is None else frame.time - origin - clock
        if clock + gap > MAX_HOURS * 3600:
            raise InputError(f"over the limit of {MAX_HOURS} hours")
        if gap > (_GAP_SECONDS if clock else 0.03):
            yield from converter.flush()
            silence = np.zeros(
                (converter.channels or frame.layout.nb_channels, _BLOCK_SECONDS * SAMPLE_RATE), np.float32
            )
            missing = round(gap * SAMPLE_RATE)
            yield from (silence[:, : missing - at] for at in range(0, missing, silence.shape[1]))
            clock += gap
        yield from converter.feed(frame)
        clock += frame.samples / frame.sample_rate
    yield from converter.flush()
    if (promised := _promised_seconds(container, stream)) and clock < 0.98 * promised - 1:
        raise InputError(f"truncated: it ends after {clock:.1f} of its {promised:.1f} seconds")


def _promised_seconds(container: Any, stream: Any) -> float | None:
    """The track's length, where the header states it rather than FFmpeg guessing it from the file's size."""
    name = container.format.name.split(",")[0]
    if name in ("mov", "flac") or (name == "mp3" and stream.start_time):  # only a Xing header gives MP3 a start
        return stream.duration and float(stream.duration * stream.time_base)
    if name == "matroska" and len(container.streams) == 1:
        return container.duration and container.duration / 1e6
    return None


class _Converter:
    """Resamples frames, whose rate or channels may change in mid-stream."""

    def __init__(self) -> None:
        self.channels = 0
        self._kind: tuple[str, str, int] | None = None
        self._resampler: Any = None
        self._layout: Any = None

    def feed(self, frame: Any) -> Iterator[np.ndarray]:
        import av

        kind = frame.format.name, frame.layout.name, frame.sample_rate
        if kind != self._kind:
            yield from self.flush()
            if not (1000 <= frame.sample_rate <= 1_000_000 and 1 <= frame.layout.nb_channels <= MAX_CHANNELS):
                raise InputError(f"cannot use {frame.layout.nb_channels} channels at {frame.sample_rate} Hz")
            self._kind, self._layout = kind, self._layout or frame.layout
            self.channels = self._layout.nb_channels
            self._resampler = av.AudioResampler("flt", self._layout, SAMPLE_RATE, frame_size=SAMPLE_RATE)
        frame.pts = None
        yield from self._blocks(frame)

    def flush(self) -> Iterator[np.ndarray]:
        if self._kind:
            yield from self._blocks(None)
        self._kind = None

    def _blocks(self, frame: Any) -> Iterator[np.ndarray]:
        for converted in self._resampler.resample(frame):
            samples = np.frombuffer(converted.planes[0], np.float32, converted.samples * self.channels)
            yield samples.reshape(-1, self.channels).T


def _from_array(samples: np.ndarray, rate: int) -> Iterator[np.ndarray]:
    import soxr

    samples = np.atleast_2d(np.asarray(samples))
    samples = samples.T if samples.shape[0] > samples.shape[1] > 0 else samples
    if samples.ndim != 2 or len(samples) > MAX_CHANNELS or samples.dtype.kind not in "fiu" or rate < 1000:
        raise InputError(f"cannot use {samples.dtype} samples of shape {samples.shape} at {rate} Hz")
    zero, full = 0.0, 1.0
    if samples.dtype.kind != "f":
        full = 2.0 ** (8 * samples.dtype.itemsize - 1)
        zero = full if samples.dtype.kind == "u" else 0
    resampler, step = soxr.ResampleStream(rate, SAMPLE_RATE, len(samples)), _BLOCK_SECONDS * int(rate)
    for start in range(0, samples.shape[1], step):
        block = (np.ascontiguousarray(samples[:, start : start + step].T, np.float32) - zero) / full
        yield (block if rate == SAMPLE_RATE else resampler.resample_chunk(block, start + step >= samples.shape[1])).T
