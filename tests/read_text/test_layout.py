import numpy as np
import pytest

from tfkit.read_text import geometry
from tfkit.read_text.finding import to_strips
from tfkit.read_text.layout import reading_order
from tfkit.training.finder_recipe import targets


def box(x, y, w, h):
    return geometry.from_polygon(np.array([(x, y), (x + w, y), (x + w, y + h), (x, y + h)], float))


def turn(strips, degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return strips @ np.array([[cos, sin], [-sin, cos]], np.float32)


def read(phrases, degrees):
    """Lay out (x, y, text) in characters 10 wide and 20 high, shuffle the words, and put them in order."""
    words = []
    for x, y, text in phrases:
        for word in text.split():
            words.append((word, box(x, y, 10 * len(word), 20)))
            x += 10 * len(word) + 9
    words = [words[n] for n in np.random.default_rng(0).permutation(len(words))]
    blocks = reading_order(turn(np.array([strip for _, strip in words]), degrees))
    return [" ".join(words[n][0] for n in line) for block in blocks for line in block]


@pytest.mark.parametrize("degrees", [0, 3, -7, 90, 180])
def test_two_columns_under_a_title(degrees):
    left, right = (
        [(x, 60 + 28 * n, f"{side}{n} some more running text") for n in range(6)] for x, side in ((0, "L"), (275, "R"))
    )
    phrases = [(100, 0, "A title across both the columns"), *left, *right, (90, 260, "and a footer across the page")]
    assert read(phrases, degrees) == [text for _, _, text in phrases]


@pytest.mark.parametrize("degrees", [0, 3])
def test_a_receipt_keeps_each_price_with_its_item(degrees):
    items = [
        ("Oat milk one litre", "2.10"),
        ("Large brown eggs", "3.45"),
        ("Bread sliced white", "1.05"),
        ("TOTAL", "6.60"),
    ]
    phrases = [(x, 28 * n, text) for n, item in enumerate(items) for x, text in zip((0, 500), item, strict=True)]
    assert read(phrases, degrees) == [" ".join(item) for item in items]


@pytest.mark.parametrize("degrees", [0, 30, 90, 180])
def test_the_finders_targets_decode_to_their_words(degrees):
    strips = turn(np.array([box(-100, -40, 150, 30), box(60, -40, 40, 30), box(-100, 20, 90, 12)]), degrees) + 150
    maps = targets(strips, [], (320, 320))[:4].astype(np.float32)
    maps[0] = 20 * maps[0] - 10
    found = to_strips(maps).strips
    assert len(found) == 3
    assert all(np.abs(found - strip).max((1, 2, 3)).min() < 3 for strip in strips)
