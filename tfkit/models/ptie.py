"""PTIE: a pure transformer with integrated experts (Tan, Kong and Kim, arXiv 2211.04963).

Expert (i, j) sees patches of shape i and writes in direction j. All four share every layer.
Shapes: B crops, N patches, L characters, D width, H heads of d each.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tfkit.models.layers import Dense, FeedForward, Stepwise, attention, merge_heads, split_heads

PATCHES = ((4, 8), (8, 4))
"""Height and width of patch shape i."""
TALL = 1
"""The shape that suits most words, and so is tried first."""
DIRECTIONS = (0, 1)
"""Left to right, right to left."""
CPU_PATCHES = 1024


@dataclass(frozen=True)
class PtieConfig:
    """The defaults are the paper's size."""

    tokens: int = 100
    width: int = 512
    heads: int = 16
    hidden: int = 2048
    encoder_layers: int = 6
    decoder_layers: int = 6
    max_length: int = 28
    image_height: int = 32
    image_widths: tuple[int, ...] = (128,)
    """Each has its own position tables, so that short words can have fewer patches."""
    exit_after: int = 0
    """How many encoder layers come before the early exit. With 0 there is none, as in the paper."""
    exit_layers: int = 3
    exit_frames: int = 1
    """CTC frames for each column of patches. A double letter needs three, and "ll" can be two columns wide."""


@dataclass
class Positions:
    """The two factors of a position-to-position score, each (H, positions, d)."""

    query: Tensor
    key: Tensor

    @functools.cached_property
    def alpha(self) -> Tensor:
        return (self.query @ self.key.mT / math.sqrt(2 * self.key.shape[-1]))[None]

    def step(self, t: int, keys: int | None = None) -> "Positions":
        """For query t alone, and the first so many keys."""
        row = Positions(self.query[:, t : t + 1], self.key[:, :keys])
        row.alpha = self.alpha[:, :, t : t + 1, :keys]
        return row


class UntiedPositions(nn.Module):
    """alpha = (P W_Q)(P' W_K)^T / sqrt(2 d), kept as its factors and shared by all layers."""

    def __init__(self, config: PtieConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.query = nn.Linear(config.width, config.width, bias=False)
        self.key = nn.Linear(config.width, config.width, bias=False)

    def forward(self, queries: Tensor, keys: Tensor) -> Positions:
        return Positions(split_heads(self.query(queries), self.heads), split_heads(self.key(keys), self.heads))


def attend(q: Tensor, k: Tensor, v: Tensor, positions: Positions, causal: bool = False) -> Tensor:
    """softmax(q k^T / sqrt(2 d) + alpha) v"""
    d = q.shape[-1]
    scale = 1 / math.sqrt(2 * d)
    if q.is_cuda or causal or q.requires_grad:
        # The same sum as one product of 2 d terms: flash kernels take no bias, nor give its gradient.
        q = torch.cat([q, positions.query.expand_as(q)], -1)
        k = torch.cat([k, positions.key.expand_as(k)], -1)
        y = F.scaled_dot_product_attention(q, k, F.pad(v, (0, d)), is_causal=causal, scale=scale)
        return merge_heads(y[..., :d])
    return attention(q, k, v, positions.alpha, scale)


class EncoderBlock(nn.Module):
    def __init__(self, config: PtieConfig) -> None:
        super().__init__()
        self.heads, width = config.heads, config.width
        self.norm1, self.qkv, self.proj = nn.LayerNorm(width), Dense(width, 3 * width), Dense(width, width)
        self.norm2, self.mlp = nn.LayerNorm(width), FeedForward(width, config.hidden, "gelu")

    def forward(self, x: Tensor, positions: Positions) -> Tensor:
        q, k, v = split_heads(self.qkv(self.norm1(x)), 3 * self.heads).chunk(3, 1)
        x = x + self.proj(attend(q, k, v, positions))
        return x + self.mlp(self.norm2(x))


class DecoderBlock(nn.Module):
    def __init__(self, config: PtieConfig) -> None:
        super().__init__()
        self.heads, width = config.heads, config.width
        self.norm1, self.qkv, self.proj = nn.LayerNorm(width), Stepwise(width, 3 * width), Stepwise(width, width)
        self.norm2, self.cross_q = nn.LayerNorm(width), Stepwise(width, width)
        self.cross_kv, self.cross_proj = Dense(width, 2 * width), Stepwise(width, width)
        self.norm3 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(Stepwise(width, config.hidden), nn.GELU(), Stepwise(config.hidden, width))

    def forward(
        self, x: Tensor, memories: list[Tensor], own: Positions, cross: list[Positions], past: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Run whole words, or one character after the keys and values in `past`.

        The rows of `x` come in groups, one for each crop width, and each has its memory and cross positions.
        """
        q, kv = split_heads(self.qkv(self.norm1(x)), 3 * self.heads).split([self.heads, 2 * self.heads], 1)
        if past is not None:
            kv = torch.cat([past, kv], 2)
        k, v = kv.chunk(2, 1)
        x = x + self.proj(attend(q, k, v, own, causal=past is None))
        queries = split_heads(self.cross_q(self.norm2(x)), self.heads).split(_counts(memories))
        pairs = (memory.unflatten(2, (self.heads, -1)).unbind() for memory in memories)
        seen = [attend(q, k, v, positions) for q, (k, v), positions in zip(queries, pairs, cross, strict=True)]
        x = x + self.cross_proj(torch.cat(seen))
        return x + self.mlp(self.norm3(x)), kv


class Memory(NamedTuple):
    """Crops of one width at some stage, as (..., B, _, _), and the positions P_i (N, D) of their patches."""

    patches: Tensor
    positions: Tensor


class Sure(NamedTuple):
    """How likely a reading must be to stand: the early exit's, and an expert's."""

    early: float
    expert: float
    hopeless: float = 0
    """A crop that the tall patches leave less likely than this is not seen in wide ones."""


NEVER_SURE = Sure(math.inf, math.inf)
"""As in the paper: all four experts read every crop."""


class EarlyExit(nn.Module):
    """Not in the paper: reads plain print from the encoder's first layers, by CTC over columns of tall patches."""

    def __init__(self, config: PtieConfig) -> None:
        super().__init__()
        self.rows, width = config.image_height // PATCHES[TALL][0], config.width
        self.norm1, self.fold = nn.LayerNorm(width), Dense(self.rows * width, width)
        self.blocks = nn.ModuleList(EncoderBlock(replace(config, hidden=2 * width)) for _ in range(config.exit_layers))
        self.norm2, self.head = nn.LayerNorm(width), nn.Linear(width, config.tokens * config.exit_frames)
        self.frames = config.exit_frames

    def forward(self, x: Tensor, middle_row: Positions) -> Tensor:
        """Log probabilities (B, frames, tokens), in which token 0 is the blank."""
        x = self.fold(self.norm1(x).unflatten(1, (self.rows, -1)).transpose(1, 2).flatten(2))
        scores = self.head(self.norm2(_through(self.blocks, x, middle_row)))
        return scores.unflatten(2, (-1, self.frames)).mT.flatten(1, 2).float().log_softmax(-1)


def _through(blocks: nn.ModuleList, x: Tensor, positions: Positions) -> Tensor:
    # A CPU is much faster on a few crops at a time, whose activations stay in its cache.
    parts = x.split(max(1, CPU_PATCHES // x.shape[1])) if x.is_cpu and not x.requires_grad else [x]
    return torch.cat([functools.reduce(lambda y, block: block(y, positions), blocks, part) for part in parts])


def ctc_loss(log_p: Tensor, words: Tensor) -> Tensor:
    """For each word, minus the log of its probability over all paths; 0 for one with too few frames."""
    lengths, place = (words != 0).sum(1).cpu(), "cpu" if log_p.is_mps else log_p.device  # MPS has no CTC
    frames = torch.full_like(lengths, log_p.shape[1])
    log_p = log_p.transpose(0, 1).to(place)
    return F.ctc_loss(log_p, words.to(place), frames, lengths, reduction="none", zero_infinity=True).to(words.device)


def collapse(log_p: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """CTC's likeliest path as words (B, steps) padded with 0, and each word's probability over all its paths."""
    path = log_p.argmax(-1)
    path = path * (path != F.pad(path[:, :-1], (1, 0)))
    words = F.pad(path.gather(1, (path == 0).int().argsort(stable=True)), (0, steps))[:, :steps]
    return words, ctc_loss(log_p, words).neg().exp().clamp(max=1)


class Ptie(nn.Module):
    """Token 0 starts and ends a word."""

    def __init__(self, config: PtieConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.patch_embed = nn.ModuleList(nn.Linear(h * w, width) for h, w in PATCHES)
        self.patch_positions = nn.ParameterDict(
            {
                str(columns): torch.empty(len(PATCHES), config.image_height * columns // math.prod(PATCHES[0]), width)
                for columns in config.image_widths
            }
        )
        self.char_embed = nn.Parameter(torch.empty(len(DIRECTIONS), config.tokens, width))
        self.char_positions = nn.Parameter(torch.empty(len(DIRECTIONS), config.max_length + 1, width))
        self.alpha_enc, self.alpha_dec, self.alpha_cross = (UntiedPositions(config) for _ in range(3))
        self.encoder = nn.ModuleList(EncoderBlock(config) for _ in range(config.encoder_layers))
        self.decoder = nn.ModuleList(DecoderBlock(config) for _ in range(config.decoder_layers))
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.head = nn.Linear(width, config.tokens)
        self.exit = EarlyExit(config) if config.exit_after else None
        for table in (*self.patch_positions.values(), self.char_embed, self.char_positions):
            if not table.is_meta:
                nn.init.normal_(table, std=0.5)

    def begin(self, images: Tensor, i: int) -> Memory:
        """Grey crops (B, height, width), seen as patches of shape i, through the layers before the early exit."""
        h, w = PATCHES[i]
        x = images.float()
        x = (x - x.mean((1, 2), keepdim=True)) / (x.std((1, 2), keepdim=True) + 2)
        x = x.unfold(1, h, h).unfold(2, w, w).flatten(3).flatten(1, 2)
        x = self.patch_embed[i](x.to(self.char_embed.dtype)).to(self.char_embed.dtype)
        table = self.patch_positions[str(images.shape[-1])][i]
        return Memory(_through(self.encoder[: self.config.exit_after], x, self.alpha_enc(table, table)), table)

    def draft(self, begun: Memory) -> Tensor:
        assert self.exit is not None
        middle_row = begun.positions.chunk(self.exit.rows)[self.exit.rows // 2]
        return self.exit(begun.patches, self.alpha_enc(middle_row, middle_row))

    def encode(self, begun: Memory) -> Memory:
        """On through the rest of the encoder."""
        x, table = begun
        x = _through(self.encoder[self.config.exit_after :], x, self.alpha_enc(table, table))
        return Memory(self.encoder_norm(x), table)

    def remember(self, encoded: Memory) -> Memory:
        """The decoder's keys and values (layers, 2, B, H N, d), laid out for being read at every step."""
        each = [block.cross_kv(encoded.patches) for block in self.decoder]  # type: ignore[operator]
        halves = [split_heads(half, self.config.heads) for kv in each for half in kv.chunk(2, -1)]
        return Memory(torch.stack(halves).flatten(2, 3).unflatten(0, (-1, 2)), encoded.positions)

    def decode(self, memory: Memory, j: int, tokens: Tensor) -> Tensor:
        """Scores (B, L, tokens) for the character after each of `tokens`."""
        chars = self.char_positions[j, : tokens.shape[1]]
        own, cross = self.alpha_dec(chars, chars), self.alpha_cross(chars, memory.positions)
        x = F.embedding(tokens, self.char_embed[j])
        for block, kv in zip(self.decoder, memory.patches, strict=True):
            x, _ = block(x, [kv], own, [cross])
        return self.head(self.decoder_norm(x))

    def greedy(
        self, memories: list[Memory], j: int, rivals: Tensor, bars: Tensor, banned: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """One expert's words (B, max_length + 1), left to right and padded with 0, and their probabilities.

        A word is left unfinished once it is less likely than its bar and has parted from its rival.
        """
        chars, rivals = self.char_positions[j], reverse(rivals) if j else rivals
        own, cross = self.alpha_dec(chars, chars), [self.alpha_cross(chars, m.positions) for m in memories]
        remembered = [memory.patches for memory in memories]
        words, scores = torch.zeros_like(rivals), torch.ones_like(bars)
        rows = torch.arange(len(words), device=words.device)
        token, going = words[:, 0], torch.ones_like(rows, dtype=torch.bool)
        heads = self.config.heads
        pasts = [chars.new_empty(len(words), 2 * heads, 0, self.config.width // heads)] * len(self.decoder)
        for t in range(words.shape[1]):
            x = F.embedding(token[:, None], self.char_embed[j])
            own_t, cross_t = own.step(t, t + 1), [each.step(t) for each in cross]
            for n, block in enumerate(self.decoder):
                x, pasts[n] = block(x, [kv[n] for kv in remembered], own_t, cross_t, pasts[n])
            p = self.head(self.decoder_norm(x[:, 0])).float().softmax(-1)
            best, token = (p if banned is None else p.masked_fill(banned, -1)).max(-1)
            words[rows, t] = token * going
            scores[rows] *= best.where(going, 1)
            is_lost = (scores < bars) & (words != rivals)[:, : t + 1].any(1)
            going = going & (token != 0) & ~is_lost[rows]
            if not going.is_cpu and t % 6 < 5:  # asking a GPU what is left stalls it; finished rows idle
                continue
            if not (left := int(going.sum())):
                break
            if left <= 0.6 * len(rows):  # copying the caches pays only once many rows have ended
                kept = going.split(_counts(remembered))
                remembered = [_only(kv, flags) for kv, flags in zip(remembered, kept, strict=True) if flags.any()]
                cross = [each for each, flags in zip(cross, kept, strict=True) if flags.any()]
                rows, token, pasts, going = rows[going], token[going], [past[going] for past in pasts], going[going]
        return reverse(words) if j else words, scores

    def read(
        self, groups: list[Tensor], sure: Sure = NEVER_SURE, banned: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The word, left to right, of the expert whose product of probabilities is highest, and that product.

        Each group is crops of one width. A crop goes no further once its reading is as likely as `sure` asks,
        or has been given twice.
        """
        sizes, device, steps = [len(images) for images in groups], groups[0].device, self.config.max_length + 1
        begun = [self.begin(images, TALL) for images in groups]
        drafts = torch.full((sum(sizes), steps), -1, device=device)
        best = torch.full((sum(sizes),), -1.0, device=device)
        if self.exit and sure.early <= 1:
            drafts, best = map(torch.cat, zip(*(collapse(self.draft(m), steps) for m in begun), strict=True))
            allowed = drafts[:, -1] == 0 if banned is None else (drafts[:, -1] == 0) & ~banned[drafts].any(1)
            best = best.masked_fill((best < sure.early) | ~allowed, -1)
        words, unsure = drafts.clone(), best < 0
        for i in (TALL, 1 - TALL):
            rows, asked = unsure.nonzero()[:, 0], unsure.split(sizes)
            if i == TALL:
                begun = _kept(begun, unsure)
            else:
                begun = [self.begin(g[k], i) for g, k in zip(groups, asked, strict=True) if k.any()]
            memories = [self.remember(self.encode(memory)) for memory in begun]
            for j in DIRECTIONS:
                if not unsure.any():
                    return words, best
                rows, memories = rows[unsure[rows]], _kept(memories, unsure[rows])
                found, scores = self.greedy(memories, j, words[rows], best[rows], banned)
                better = ~(scores <= best[rows])  # true for NaN, which the caller must see
                is_seconded = (found == words[rows]).all(1) | (better & (found == drafts[rows]).all(1))
                words[rows[better]], best[rows[better]] = found[better], scores[better]
                unsure[rows] = (best[rows] < sure.expert) & ~(is_seconded & (sure.expert <= 1))
            unsure &= best >= sure.hopeless
        return words, best


def _kept(memories: list[Memory], kept: Tensor) -> list[Memory]:
    each = zip(memories, kept.split(_counts([memory.patches for memory in memories])), strict=True)
    return [Memory(_only(memory.patches, flags), memory.positions) for memory, flags in each if flags.any()]


def _counts(groups: list[Tensor]) -> list[int]:
    return [crops.shape[-3] for crops in groups]


def _only(crops: Tensor, kept: Tensor) -> Tensor:
    return crops if kept.all() else crops.index_select(-3, kept.nonzero()[:, 0])


def reverse(words: Tensor) -> Tensor:
    """Reverse each row's characters, leaving the zeros that pad it at the end."""
    index = (words != 0).sum(1, keepdim=True) - 1 - torch.arange(words.shape[1], device=words.device)
    return words.gather(1, index.clamp(min=0)).masked_fill(index < 0, 0)
