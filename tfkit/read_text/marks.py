"""Marks between two words that a crop of the words' height cannot tell from the lines of a table or a form."""

import cv2
import numpy as np

from tfkit.read_text import geometry

REACH = 0.8, 0.6
"""How much is looked at around a space, along the line and across it, in text heights."""


def _loose_marks(grey: np.ndarray, space: np.ndarray) -> np.ndarray:
    """Left, top, width and height of each mark that ends nearby, in text heights from the top of the space's middle."""
    down = (space[1] - space[0]).mean(0)
    along = np.linspace(-REACH[0], REACH[0], geometry.POINTS)[:, None] * [down[1], -down[0]]
    edges = space[0].mean(0) + along + np.array([-REACH[1], 1 + REACH[1]])[:, None, None] * down
    crop = geometry.straighten(grey, edges.astype(np.float32))
    boxes = cv2.connectedComponentsWithStats(geometry.ink(crop).view(np.uint8))[2][1:, :4]
    is_loose = (boxes[:, :2] > 0).all(1) & (boxes[:, :2] + boxes[:, 2:] < crop.shape[::-1]).all(1)
    return boxes[is_loose] * (1 + 2 * REACH[1]) / len(crop) - [*REACH, 0, 0]


def has_underscore(grey: np.ndarray, space: np.ndarray) -> bool:
    """It lies under the words' outlines. Underlining would run on."""
    left, top, width, height = _loose_marks(grey, space).T
    return bool(((width > 0.25) & (height < 0.2) & (abs(top - 0.9) < 0.3) & (abs(left + width / 2) < 0.3)).any())


def has_pipe(grey: np.ndarray, space: np.ndarray) -> bool:
    """A table's rule would run on."""
    left, _, width, height = _loose_marks(grey, space).T
    return bool(((width < 0.25) & (height > 0.7) & (abs(left + width / 2) < 0.25)).any())
