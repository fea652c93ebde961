"""From the Conformer's frames to tokens: CTC, and the token-and-duration transducer (arXiv 2304.06795).

Both take the encoder's rows with each window's first row and length, and decode all windows together.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tfkit.models.layers import Dense


class Token(NamedTuple):
    id: int
    frame: int
    frames: int
    probability: float


class Boost(NamedTuple):
    """An automaton that favours some words. Both tables are (states, tokens); it starts in state 0."""

    bonus: Tensor
    successor: Tensor


@dataclass(frozen=True)
class DecoderConfig:
    tokens: int = 8193
    """The last is the blank."""
    encoder_width: int = 1024
    width: int = 640
    layers: int = 2
    durations: tuple[int, ...] = (0, 1, 2, 3, 4)
    max_symbols: int = 10
    """The most tokens on one frame."""


class Ctc(nn.Module):
    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.config = config
        self.head = nn.Linear(config.encoder_width, config.tokens)

    def forward(self, rows: Tensor, starts: list[int], lengths: list[int]) -> list[list[Token]]:
        probabilities, ids = (best.tolist() for best in self.head(rows).float().softmax(-1).max(-1))
        windows = []
        for start, length in zip(starts, lengths, strict=True):
            tokens: list[Token] = []
            for frame, token in enumerate(ids[start : start + length]):
                if token == self.config.tokens - 1:
                    continue
                if frame and token == ids[start + frame - 1]:
                    tokens[-1] = tokens[-1]._replace(frames=tokens[-1].frames + 1)
                else:
                    tokens.append(Token(token, frame, 1, probabilities[start + frame]))
            windows.append(tokens)
        return windows


class Tdt(nn.Module):
    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.embedding = nn.Parameter(torch.empty(config.tokens, width))
        self.lstm = nn.ModuleList(Dense(2 * width, 4 * width) for _ in range(config.layers))
        self.from_encoder, self.from_predictor = nn.Linear(config.encoder_width, width), nn.Linear(width, width)
        self.joint = Dense(width, config.tokens + len(config.durations))

    def predict(self, token: Tensor, state: Tensor) -> Tensor:
        """One step of the LSTM. A state (B, 2 layers + 1, width) is each layer's h and c, then the prediction."""
        x, new = self.embedding[token], []
        for n, layer in enumerate(self.lstm):
            gates = layer(torch.cat([x, state[:, 2 * n]], 1))
            i, f, _, o = gates.sigmoid().chunk(4, 1)
            c = torch.addcmul(f * state[:, 2 * n + 1], i, gates.chunk(4, 1)[2].tanh())
            x = o * c.tanh()
            new += [x, c]
        return torch.stack([*new, self.from_predictor(x)], 1)

    def forward(
        self, rows: Tensor, starts: list[int], lengths: list[int], boost: Boost | None = None
    ) -> list[list[Token]]:
        config, device, blank = self.config, rows.device, self.config.tokens - 1
        encoded, durations = self.from_encoder(rows), torch.tensor(config.durations, device=device)
        first, length = torch.tensor([starts, lengths], device=device)
        frame, symbols, phrase = (torch.zeros_like(first) for _ in range(3))
        state = self.predict(first * 0 + blank, encoded.new_zeros(len(starts), 2 * config.layers + 1, config.width))
        on_cpu, steps = device.type == "cpu", list[Tensor]()
        # Asking a GPU whether it has finished stalls it, so it is asked seldom; finished windows idle.
        while (not on_cpu and len(steps) % 16) or (frame < length).any():
            scores = self.joint((encoded[first + torch.minimum(frame, length - 1)] + state[:, -1]).relu_()).float()
            probabilities = scores[:, : config.tokens].softmax(-1)
            token = probabilities.argmax(-1)
            emits = (token != blank) & (frame < length)
            if boost is not None:  # it chooses among tokens, never between a token and silence
                token = (scores[:, :blank] + boost.bonus[phrase]).argmax(-1)
                phrase = torch.where(emits, boost.successor[phrase, token].long(), phrase)
            duration = durations[scores[:, config.tokens :].argmax(-1)]
            symbols = (symbols + 1) * (duration == 0)
            duration = torch.maximum(duration, (~emits | (symbols >= config.max_symbols)).long())
            symbols = symbols * (duration == 0)
            steps.append(torch.stack([emits, token, frame, duration, probabilities.gather(1, token[:, None])[:, 0]], 1))
            frame = frame + duration
            if not on_cpu or emits.any():
                state = torch.where(emits[:, None, None], self.predict(token, state), state)
        return [
            [Token(int(token), int(at), int(frames), p) for emitted, token, at, frames, p in window if emitted]
            for window in torch.stack(steps, 1).tolist()
        ]
