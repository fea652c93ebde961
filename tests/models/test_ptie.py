"""PTIE against a plain transcription of the paper's equations."""

import itertools
import math
from dataclasses import replace

import pytest
import torch

from tfkit.models.ptie import DIRECTIONS, PATCHES, Ptie, PtieConfig, Sure, collapse, reverse
from tfkit.runtime.checkpoint import skeleton

SMALL = PtieConfig(tokens=7, width=24, heads=3, hidden=32, encoder_layers=2, decoder_layers=2, max_length=6)
EXPERTS = list(itertools.product(range(len(PATCHES)), DIRECTIONS))


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    model = Ptie(SMALL).double().requires_grad_(False)
    model.head.weight *= 4
    return model


@pytest.fixture(scope="module")
def images():
    return torch.randint(256, (12, 32, 128), generator=torch.Generator().manual_seed(1), dtype=torch.uint8)


def attention(q, k, v, p_query, p_key, causal=False):
    """For each head, softmax((Q K^T + (P W_Q)(P W_K)^T) / sqrt(2 d)) V."""
    d, heads = SMALL.width // SMALL.heads, []
    for h in (slice(at, at + d) for at in range(0, SMALL.width, d)):
        alpha = p_query[:, h] @ p_key[:, h].T / math.sqrt(2 * d)
        scores = q[:, h] @ k[:, h].T / math.sqrt(2 * d) + alpha
        if causal:
            scores = scores + torch.full_like(scores, -math.inf).triu(1)
        heads.append(scores.softmax(1) @ v[:, h])
    return torch.cat(heads, 1)


def plain_expert(m, image, i, j, tokens):
    h, w = PATCHES[i]
    image = (image.float() - image.float().mean()) / (image.float().std() + 2)
    patches = [image[y : y + h, x : x + w].flatten() for y in range(0, 32, h) for x in range(0, 128, w)]
    x, p_enc = m.patch_embed[i](torch.stack(patches).double()), m.patch_positions["128"][i]
    for block in m.encoder:
        q, k, v = block.qkv(block.norm1(x)).chunk(3, 1)
        x = x + block.proj(attention(q, k, v, m.alpha_enc.query(p_enc), m.alpha_enc.key(p_enc)))
        x = x + block.mlp(block.norm2(x))
    memory, y, p_dec = m.encoder_norm(x), m.char_embed[j][tokens], m.char_positions[j][: len(tokens)]
    for block in m.decoder:
        q, k, v = block.qkv(block.norm1(y)).chunk(3, 1)
        y = y + block.proj(attention(q, k, v, m.alpha_dec.query(p_dec), m.alpha_dec.key(p_dec), causal=True))
        q, (k, v) = block.cross_q(block.norm2(y)), block.cross_kv(memory).chunk(2, 1)
        y = y + block.cross_proj(attention(q, k, v, m.alpha_cross.query(p_dec), m.alpha_cross.key(p_enc)))
        y = y + block.mlp(block.norm3(y))
    return m.head(m.decoder_norm(y))


def plain_greedy(model, image, i, j):
    tokens, product = [0], 1.0
    while len(tokens) <= SMALL.max_length + 1 and (len(tokens) == 1 or tokens[-1]):
        p, token = plain_expert(model, image, i, j, torch.tensor(tokens))[-1].softmax(0).max(0)
        tokens, product = [*tokens, int(token)], product * float(p)
    word = [token for token in tokens if token]
    return product, word[::-1] if j else word


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(("i", "j"), EXPERTS)
def test_each_expert_follows_the_equations(model, images, i, j, training):
    tokens = torch.tensor([[0, 3, 1, 5], [0, 2, 2, 6]])
    wanted = torch.stack([plain_expert(model, image, i, j, word) for image, word in zip(images, tokens, strict=False)])
    model.requires_grad_(training)  # which takes the other form of the attention
    scores = model.decode(model.remember(model.encode(model.begin(images[:2], i))), j, tokens)
    model.requires_grad_(False)
    torch.testing.assert_close(scores, wanted, atol=1e-5, rtol=0)


def test_the_highest_product_of_probabilities_wins(model, images):
    words, scores = model.read([images[:5], images[5:]])
    candidates = [[plain_greedy(model, image, i, j) for i, j in EXPERTS] for image in images]
    assert len({options.index(max(options)) for options in candidates}) > 1
    assert [[token for token in word if token] for word in words.tolist()] == [max(c)[1] for c in candidates]
    assert scores.tolist() == pytest.approx([max(c)[0] for c in candidates], rel=1e-3)


def test_a_sure_first_expert_is_not_second_guessed(model, images):
    _, scores = model.read([images], Sure(0, 0))
    assert scores.tolist() == pytest.approx([plain_greedy(model, image, 1, 0)[0] for image in images], rel=1e-3)


def test_the_early_exit_sums_every_path_to_its_word():
    log_p = torch.randn(20, 4, 3, generator=torch.Generator().manual_seed(0)).log_softmax(-1)

    def spelt(path):
        return [token for token, _ in itertools.groupby(path) if token]

    for scores, word, product in zip(log_p, *collapse(log_p, 5), strict=True):
        wanted = spelt(scores.argmax(1).tolist())
        paths = [path for path in itertools.product(range(3), repeat=4) if spelt(path) == wanted]
        assert word.tolist() == wanted + [0] * (5 - len(wanted))
        assert float(product) == pytest.approx(sum(math.exp(scores[range(4), path].sum()) for path in paths), rel=1e-4)


def test_only_sure_and_allowed_words_leave_early(model, images):
    torch.manual_seed(0)
    hasty = Ptie(replace(SMALL, exit_after=1)).double().requires_grad_(False)
    hasty.load_state_dict(model.state_dict(), strict=False)
    hasty.exit.head.bias[0] += 1.3
    drafts, products = collapse(hasty.draft(hasty.begin(images, 1)), SMALL.max_length + 1)
    banned = torch.arange(SMALL.tokens) == 3
    bar = float(products.quantile(0.3))
    early = (products >= bar) & ~banned[drafts].any(1) & (drafts[:, -1] == 0)
    assert 0 < early.sum() < (products >= bar).sum()
    words, scores = hasty.read([images[:5], images[5:]], Sure(bar, math.inf), banned)
    late_words, late_scores = model.read([images], banned=banned)
    assert torch.equal(words, torch.where(early[:, None], drafts, late_words))
    torch.testing.assert_close(scores, torch.where(early, products, late_scores), rtol=1e-3, atol=0)


def test_reverse_leaves_the_padding_at_the_end():
    assert reverse(torch.tensor([[1, 2, 3, 0], [4, 0, 0, 0], [0, 0, 0, 0]])).tolist() == [
        [3, 2, 1, 0],
        [4, 0, 0, 0],
        [0] * 4,
    ]


def test_the_papers_size():
    assert sum(p.numel() for p in skeleton(Ptie, PtieConfig()).parameters()) == pytest.approx(45.9e6, rel=0.005)


def test_two_frames_a_column_can_spell_a_narrow_double_letter():
    torch.manual_seed(0)
    hasty = Ptie(replace(SMALL, exit_after=1, exit_frames=2, image_widths=(8,))).requires_grad_(False)
    hasty.exit.head.bias.view(SMALL.tokens, 2)[[3, 0], [0, 1]] = 100  # a letter, then a blank
    words, _ = collapse(hasty.draft(hasty.begin(torch.rand(1, 32, 8), 1)), 4)
    assert words.tolist() == [[3, 3, 0, 0]]
