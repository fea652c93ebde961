import io

import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image

import tfkit
from tests.helpers import SIGN, saved
from tfkit.media.image import to_png
from tfkit.segment import refine


def name_at(result, x, y):
    return result.names[result.mask[y, x]]


def test_real_photos(segmenter, capfd):
    astronaut, cat, coffee = segmenter.map([skimage.data.astronaut(), skimage.data.chelsea(), skimage.data.coffee()])
    assert [name_at(astronaut, 220, 130), cat.classes[0].name, name_at(coffee, 290, 130)] == ["person", "cat", "cup"]
    assert sum(region.fraction for region in astronaut.classes) == pytest.approx(1, abs=0.001)
    matte = np.asarray(astronaut.matte())
    assert (matte[130, 220], matte[20, 320]) == (255, 0)
    assert 0 < ((matte > 0) & (matte < 255)).mean() < 0.2
    assert capfd.readouterr() == ("", "")


def test_the_vocabulary(segmenter):
    assert segmenter.classes[:3] == ["other", "person", "bicycle"]
    assert segmenter.classes[80] == "toothbrush"
    assert {"sky", "tree", "grass", "road", "water", "building", "wall", "floor", "door"} < set(segmenter.classes)


def test_only_keeps_some_classes_and_a_cutout_holds_nothing_else():
    result = tfkit.Segmenter(only=["Stop_Sign"])(SIGN)
    assert [region.name for region in result.classes] == ["other", "stop sign"]
    cutout = Image.open(io.BytesIO(to_png(result.cutout())))
    assert (cutout.getpixel((400, 120)), cutout.getpixel((50, 50))) == (
        (*Image.open(SIGN).getpixel((400, 120)), 255),
        (0, 0, 0, 0),
    )
    assert result.cutout("white").getpixel((50, 50)) == (255, 255, 255, 255)
    with pytest.raises(tfkit.UsageError, match="did you mean 'person'"):
        tfkit.Segmenter(only=["persn"])


def test_a_large_turned_phone_photo_gives_the_upright_mask(segmenter):
    (exif := Image.Exif())[0x112] = 6
    large = saved(Image.open(SIGN).resize((4000, 3000)).rotate(90, expand=True), "JPEG", exif=exif)
    big, small = segmenter.map([large, SIGN])
    assert big.mask.shape == (3000, 4000)
    assert (big.mask[2::5, 2::5] == small.mask).mean() > 0.97


@pytest.mark.parametrize("size", [(1, 1), (20, 20_000), (3000, 3)])
def test_odd_sizes(segmenter, size):
    result = segmenter(Image.open(SIGN).resize(size))
    assert result.mask_image().size == result.cutout().size == size
    assert result.overlay().width == size[0]


def test_a_panorama_is_seen_in_windows(segmenter):
    result = segmenter(np.tile(np.asarray(Image.open(SIGN)), (1, 4, 1)))
    assert [name_at(result, 400 + 800 * n, 120) for n in range(4)] == ["stop sign"] * 4


def test_results_do_not_depend_on_the_batch(segmenter):
    photos = [skimage.data.astronaut(), SIGN, skimage.data.astronaut()[::-1]]
    for alone, together in zip(segmenter.map(photos), tfkit.Segmenter(batch_size=3).map(photos), strict=True):
        assert (alone.mask == together.mask).mean() > 0.99


def test_edges_follow_the_photo_and_not_the_grid():
    disc = np.hypot(*np.mgrid[-400:400, -400:400]) < 250
    photo = Image.fromarray(np.where(disc[..., None], np.uint8([200, 40, 40]), np.uint8([40, 120, 40])))
    blocky = np.asarray(
        Image.fromarray(disc.astype(np.float32)).resize((20, 20)).resize((140, 140), Image.Resampling.BILINEAR)
    )
    guide = refine.Guide(np.asarray(photo.resize((140, 140))))
    mask = refine.label(photo, guide, np.stack([1 - blocky, blocky]), np.uint8([0, 7]))
    assert ((mask == 7) != disc).sum() < 100
    assert ((refine.matte(photo, guide, blocky) > 127) != disc).sum() < 100


@pytest.mark.parametrize("values", [1, refine.GPU_VALUES])
def test_a_gpu_refines_as_the_cpu_does(monkeypatch, values):
    monkeypatch.setattr(refine, "GPU_VALUES", values)
    photo, ids = Image.open(SIGN).resize((701, 433)), np.uint8([9, 0, 3, 200])
    small = np.array(photo.resize((90, 60)))
    noise = torch.randn(1, 4, 3, 4, generator=torch.Generator().manual_seed(0))
    probabilities = torch.nn.functional.interpolate(4 * noise, (60, 90), mode="bicubic")[0].softmax(0)
    wanted = refine.label(photo, refine.Guide(small), probabilities.numpy(), ids)
    pixels, small, ids = map(torch.from_numpy, (np.array(photo), small, ids))
    assert len(np.unique(wanted)) == 4
    assert (refine.label_on_gpu(pixels, refine.Guide(small), probabilities, ids).numpy() == wanted).mean() > 0.9999


def test_a_faint_subject_leaves_no_specks(segmenter):
    (photo,) = segmenter._split(SIGN)
    scores = torch.full((len(segmenter.classes) + 1, 20, 20), -5.0)
    for logit, is_kept in ((1, False), (4, True)):
        scores[-1, 5:9, 5:9] = logit
        assert bool(segmenter.join([segmenter._scored(photo, scores)]).matte().getbbox()) == is_kept
