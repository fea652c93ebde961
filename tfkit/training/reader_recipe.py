"""Training PTIE: the sum of its four experts' losses, on synthetic and real crops."""

import copy
import itertools
import math
import random
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tfkit.errors import UsageError
from tfkit.models.ptie import DIRECTIONS, PATCHES, TALL, Memory, Ptie, PtieConfig, ctc_loss, reverse
from tfkit.read_text import geometry, weights
from tfkit.read_text.alphabet import END, LATIN, Alphabet
from tfkit.runtime.checkpoint import Checkpoint
from tfkit.runtime.precision import convert, pick_precision
from tfkit.training.loop import Batch, Recipe, Sampler
from tfkit.training.real_text import RealCrop, load_crops
from tfkit.training.synthetic import effects, words
from tfkit.training.synthetic.assets import Assets

WIDTHS = (32, 64, 96, 128, 192, 256)
TINY = PtieConfig(
    width=128, heads=8, hidden=384, encoder_layers=4, decoder_layers=1, max_length=40, image_widths=WIDTHS
)
EXIT_AFTER, EXIT_FRAMES = 2, 2
SIZES = {"tiny": TINY, "small": replace(TINY, width=256, hidden=1024, encoder_layers=6, decoder_layers=2)}


@dataclass(frozen=True)
class Diet:
    width_shares: tuple[float, ...]
    real_share: float
    one_shape: bool
    """Whether a step trains the experts of one patch shape, more often the tall one, rather than of both."""
    ctc: tuple[float, float]
    """The weight of the CTC loss at the start and at the end. It stops at zero."""


# A CPU sees a hundredth of the crops that a GPU does, so it gets shorter and more real ones, and help for longer.
FRUGAL = Diet((0.1, 0.46, 0.28, 0.12, 0.03, 0.01), 0.28, True, (1.5, 0.5))
AMPLE = Diet((0.08, 0.35, 0.26, 0.19, 0.08, 0.04), 0.16, False, (1, -1))


class Crops(Sampler):
    """Each batch has one of the model's input widths, and crops whose shape suits it."""

    def __init__(
        self,
        sets: list[list[RealCrop]],
        assets: Assets | None,
        alphabet: Alphabet,
        config: PtieConfig,
        size: int,
        diet: Diet,
    ) -> None:
        self.assets, self.alphabet, self.config, self.size, self.diet = assets, alphabet, config, size, diet
        self.extra = "".join(character for character in alphabet.characters if character not in LATIN)
        widths = config.image_widths
        self.real: dict[int, list[tuple[RealCrop, bool]]] = {width: [] for width in widths}
        chances: dict[int, list[float]] = {width: [] for width in widths}
        for crops in sets:
            # A large set with no small letter at all was labelled in capitals whatever is printed.
            caseless = len(crops) > 5000 and not any(c.islower() for crop in crops for c in crop.text)
            for crop, stretch in itertools.product(crops, (1, 1.35)):
                if len(crop.text) <= config.max_length:
                    width = geometry.fitting_width(stretch * crop.size[0] / crop.size[1], config.image_height, widths)
                    self.real[width].append((crop, caseless))
                    chances[width].append(len(crops) ** -0.5)  # small sets count for more than their size
        total = sum(map(sum, chances.values()))
        if not total and not assets:
            raise UsageError(f"nothing to train on: no label has at most {config.max_length} characters")
        self.cumulative = {width: list(itertools.accumulate(chances[width])) for width in widths}
        self.real_shares = {width: sum(chances[width]) / (total or 1) for width in widths}
        usual = dict(zip(WIDTHS, diet.width_shares, strict=True))
        self.shares = {width: usual.get(width, 0.2) for width in widths} if assets else self.real_shares

    def batch(self, rng: random.Random) -> Batch:
        config = self.config
        (width,) = rng.choices(config.image_widths, list(self.shares.values()))
        size = max(2, self.size * 128 // max(width, 128))
        real = min(0.4, self.diet.real_share * self.real_shares[width] / self.shares[width]) if self.assets else 1
        lengths = 1 if width <= 64 else width // 22, min(config.max_length, round(width / 6.4))
        images = np.empty((size, config.image_height, width), np.uint8)
        tokens, caseless = np.zeros((size, config.max_length + 1), np.int64), np.zeros(size, bool)
        longest = 1
        for n in range(size):
            if rng.random() < real or not self.assets:
                ((crop, caseless[n]),) = rng.choices(self.real[width], cum_weights=self.cumulative[width])
                image, text = _vary(rng, crop), crop.text
            else:
                image, text = words.word(rng, self.assets, lengths, self.extra)
            image = geometry.fit(image, config.image_height, width)
            images[n] = image if rng.random() < 0.55 else 255 - image
            ids = self.alphabet.encode("".join(character for character in text if character in self.alphabet))
            tokens[n, : len(ids)], longest = ids, max(longest, len(ids))
        shapes = np.array([int(rng.random() < 0.75)] if self.diet.one_shape else [0, 1])
        return {"images": images, "tokens": tokens[:, : longest + 1].copy(), "caseless": caseless, "shapes": shapes}


def _vary(rng: random.Random, crop: RealCrop) -> np.ndarray:
    w, h = crop.size
    outwards = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    margin, jitter = rng.uniform(0, 0.22 if crop.context else 0.06), rng.choice([0.02, 0.05, 0.1])
    reach = (margin + jitter * effects.noise(rng, (4, 2))).clip((-0.03, -0.12)) * h
    corners = crop.context + (outwards + 1) / 2 * (w, h) + outwards * reach
    scale = min(1, effects.log_uniform(rng, 13, 80) / h)
    size = np.maximum(np.rint(np.array([w, h]) + 2 * margin * h), 2).astype(int)
    matrix = cv2.getPerspectiveTransform(corners.astype(np.float32), ((outwards + 1) / 2 * size).astype(np.float32))
    image = cv2.warpPerspective(crop.image, matrix, tuple(size), borderMode=cv2.BORDER_REPLICATE)
    if scale < 1:
        image = geometry.fit(image, max(2, round(size[1] * scale)), max(2, round(size[0] * scale)))
    if rng.random() < 0.5:
        image = cv2.LUT(image, effects.to_bytes(np.linspace(0, 1, 256) ** effects.log_uniform(rng, 0.5, 2) * 255))
    if rng.random() < 0.5:
        image = effects.photographed(rng, image, 0.6 * len(image), 2.5 * float(image.std()))
    return image


@torch.no_grad()
def _start_local(model: Ptie) -> None:
    """Start each head's position score as a bump on nearby patches, or on the last few characters.

    With cosines and sines of the coordinates in P and identities for W_Q and W_K, the score is a
    sum of cos(frequency x distance): a Gaussian, as wide as the frequencies are low. Turning W_K's
    pairs moves the bump off centre. All of it stays trainable, and the architecture is the paper's.
    """
    config = model.config
    heads, pairs = config.heads, config.width // config.heads // 2
    gain = math.sqrt(6 * math.sqrt(4 * pairs) / pairs)  # a peak of 6 logits

    def features(points: Tensor, frequencies: Tensor) -> Tensor:
        phases = points @ frequencies.flatten(0, 1).T
        return torch.stack([phases.cos(), phases.sin()], -1).flatten(1)

    def turns(offsets: Tensor, frequencies: Tensor) -> Tensor:
        angles = (frequencies * offsets[:, None]).sum(-1).flatten()
        blocks = torch.stack([angles.cos(), angles.sin(), -angles.sin(), angles.cos()], -1).view(-1, 2, 2)
        return torch.block_diag(*blocks)

    # Per head, in pixels: the bump's reach down and across, and its offset down and across.
    bumps = [(4, 4, 0, -6), (4, 4, 0, 6), (4, 4, -7, 0), (4, 4, 7, 0)]
    bumps += [(9, 5, -9, 0), (9, 5, 9, 0), (20, 8, 0, 0), (30, 30, 0, 0)]
    table = torch.tensor(bumps, dtype=torch.float32)[torch.arange(heads) % len(bumps)]
    frequencies = torch.randn(heads, pairs, 2) / table[:, None, :2]
    for columns, tables in model.patch_positions.items():
        for i, (h, w) in enumerate(PATCHES):
            centres = torch.cartesian_prod(
                torch.arange(h / 2, config.image_height, h), torch.arange(w / 2, int(columns), w)
            )
            tables[i] = features(centres, frequencies)
    model.alpha_enc.query.weight.copy_(gain * torch.eye(config.width))
    model.alpha_enc.key.weight.copy_(gain * turns(table[:, 2:], frequencies))

    frequencies = torch.randn(heads, pairs, 1) / torch.logspace(-0.2, 1, heads)[:, None, None]
    model.char_positions[:] = features(torch.arange(config.max_length + 1.0)[:, None], frequencies)
    model.alpha_dec.query.weight.copy_(gain * torch.eye(config.width))
    model.alpha_dec.key.weight.copy_(gain * turns(-(torch.arange(heads)[:, None] % 3.0), frequencies))


def _extend(model: Ptie, config: PtieConfig) -> Ptie:
    """The same model with room for new characters, which start out unlikely, and any new early exit."""
    larger = Ptie(config)
    for name, tensor in model.state_dict().items():
        if name.startswith("exit.head."):  # CTC merges repeats, so twice the frames read the same
            tensor = tensor.repeat_interleave(config.exit_frames // model.config.exit_frames, 0)
        larger.get_parameter(name).data[tuple(map(slice, tensor.shape))] = tensor
    return larger


def _ctc(log_p: Tensor, words: Tensor) -> Tensor:
    return (ctc_loss(log_p, words) / (words != END).sum(1).clamp(min=1)).mean()


class ReaderRecipe(Recipe):
    def __init__(
        self,
        data: Sequence[Path],
        synthetic: Path | None,
        start: Path | None,
        batch_size: int,
        size: str,
        only_exit: bool,
        device: torch.device,
    ) -> None:
        self.diet = AMPLE if device.type == "cuda" else FRUGAL
        sets = [load_crops(folder) for folder in data]
        model, known = weights.load_reader(start) if start else (None, Alphabet(LATIN))
        new = sorted({character for crops in sets for crop in crops for character in crop.text} - set(known.characters))
        self.alphabet = Alphabet(known.characters + "".join(new))
        if only_exit and (new or not model):
            raise UsageError("--only-exit needs a model to start from, which knows every character of the labels")
        if model:
            config = replace(model.config, tokens=len(self.alphabet))
            if only_exit:
                exit_after = config.exit_after or min(EXIT_AFTER, config.encoder_layers)
                config = replace(config, exit_after=exit_after, exit_frames=EXIT_FRAMES)
            self.ptie = _extend(model, config)
        else:
            self.ptie = Ptie(replace(SIZES[size], tokens=len(self.alphabet)))
            _start_local(self.ptie)
        self.model = nn.ModuleDict({"ptie": self.ptie})
        self.frozen: Ptie | None = None
        if only_exit and self.ptie.exit:
            self.ptie.requires_grad_(False)
            self.frozen = convert(copy.deepcopy(self.ptie), device, pick_precision("auto", device))
            self.ptie.exit.requires_grad_()
        # From scratch, CTC on the encoder's columns teaches it letters before attention has learnt where to look.
        self.ctc = (
            None
            if start
            else nn.ModuleList(nn.Linear(self.ptie.config.width, w // 4 * len(self.alphabet)) for _, w in PATCHES)
        )
        if self.ctc:
            self.model["ctc"] = self.ctc
        twins = [c.swapcase() if c.swapcase() in self.alphabet else c for c in self.alphabet.characters]
        self.model.register_buffer("twins", torch.tensor([END, *self.alphabet.encode("".join(twins))]))
        self.model.register_buffer("capitals", torch.tensor([False, *map(str.isupper, self.alphabet.characters)]))
        self.sampler = Crops(
            sets, Assets(synthetic) if synthetic else None, self.alphabet, self.ptie.config, batch_size, self.diet
        )
        self.learning_rate = 2e-3 if not start or only_exit else 1e-3 if synthetic else 2e-4

    def hidden_matrices(self) -> Iterable[Tensor]:
        hidden = re.compile(r"(encoder|decoder|exit\.blocks|exit\.fold)\.")
        return [p for name, p in self.ptie.named_parameters() if hidden.match(name) and p.ndim == 2 and p.requires_grad]

    def accelerate(self) -> None:
        for block in self.ptie.encoder:
            block.compile(dynamic=True)
        # cuDNN plans anew for each batch shape, and there are hundreds.
        torch.backends.cuda.enable_cudnn_sdp(False)

    def _exit_loss(self, begun: Memory, batch: dict[str, Tensor]) -> Tensor:
        log_p, twins = self.ptie.draft(begun), self.model.get_buffer("twins")
        either_case = batch["caseless"][:, None, None] & (twins != torch.arange(len(twins), device=twins.device))
        # Only the twin that a caseless label uses keeps the pair's probability, so that each column still sums to 1.
        shared = torch.where(self.model.get_buffer("capitals"), log_p.logaddexp(log_p[..., twins]), -100)
        return _ctc(torch.where(either_case, shared, log_p), batch["tokens"])

    def loss(self, batch: dict[str, Tensor], progress: float) -> Tensor:
        if self.frozen:
            with torch.no_grad(), torch.autocast(batch["images"].device.type, enabled=False):
                early = Memory(*(part.float() for part in self.frozen.begin(batch["images"], TALL)))
            return self._exit_loss(early, batch)
        words, twins = batch["tokens"], self.model.get_buffer("twins")
        lengths = (words != END).sum(1)
        counted = torch.arange(words.shape[1], device=words.device) <= lengths[:, None]
        targets = (words, reverse(words))
        shapes = batch["shapes"].tolist() if self.diet.one_shape else [0, 1]  # reading a GPU's copy would stall it
        losses, ctc_weight = [], float(np.interp(progress, (0, 1), self.diet.ctc))
        begun = {i: self.ptie.begin(batch["images"], i) for i in sorted({*shapes, TALL} if self.ptie.exit else shapes)}
        if self.ptie.exit:
            losses.append(self._exit_loss(begun[TALL], batch))
        for i in shapes:
            encoded = self.ptie.encode(begun[i])
            memory = self.ptie.remember(encoded)
            for j in DIRECTIONS:
                target = targets[j]
                log_p = self.ptie.decode(memory, j, F.pad(target[:, :-1], (1, 0))).float().log_softmax(-1)
                twin = twins[target]
                right, other_case = log_p.gather(2, torch.stack([target, twin], -1)).unbind(-1)
                right = torch.where(batch["caseless"][:, None] & (twin != target), right.logaddexp(other_case), right)
                losses.append(-(right * counted).sum() / counted.sum())
            if self.ctc and ctc_weight > 0:
                columns = encoded.patches.unflatten(1, (self.ptie.config.image_height // PATCHES[i][0], -1)).mean(1)
                log_p = self.ctc[i](columns).view(len(words), -1, len(self.alphabet)).float().log_softmax(-1)
                losses.append(_ctc(log_p, torch.minimum(words, twins[words])) * ctc_weight)
        return torch.stack(losses).sum() / (len(shapes) * len(DIRECTIONS))

    def export(self) -> Checkpoint:
        settings = {"alphabet": self.alphabet.characters}
        return Checkpoint("read-text", asdict(self.ptie.config), self.ptie.state_dict(), settings)
