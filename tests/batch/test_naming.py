from hypothesis import given
from hypothesis import strategies as st

from tfkit.batch.inputs import Input
from tfkit.batch.naming import assign, fold

SUFFIXES = [".png", ".overlay.png"]
folders = st.lists(st.sampled_from(["a", "A", "b", "x.png", "x"]), max_size=2)
stems = st.sampled_from(["x", "X", "x.overlay", "x.jpg", "x.png~1", "é", "e\u0301"])


@st.composite
def one_input(draw):
    parts = [*draw(folders), draw(stems) + draw(st.sampled_from([".jpg", ".JPG", ".png", ""]))]
    path = "/" + "/".join(parts)
    return Input(path, path, draw(st.integers(1, len(parts))))


many = st.lists(one_input(), min_size=1, max_size=8, unique_by=lambda item: item.absolute)


def names_for(inputs, given=None):
    """With the output folder at the inputs' root, where it does the most harm."""
    paths = {fold(item.absolute) for item in inputs}
    return assign(inputs, SUFFIXES, given or {}, lambda name: fold("/" + name) in paths)


@given(many)
def test_no_two_outputs_meet_and_none_is_an_input(inputs):
    names = [fold(name) for name in names_for(inputs).values()]
    assert len(set(names)) == len(inputs) * len(SUFFIXES)
    assert not {"/" + name for name in names} & {fold(item.absolute) for item in inputs}
    assert not any(other.startswith(name + "/") for name in names for other in names)


@given(many, st.data())
def test_names_stay_and_shards_agree(inputs, data):
    paths = {fold(item.absolute) for item in inputs}
    earlier = names_for(inputs[: data.draw(st.integers(0, len(inputs)))])
    earlier = {key: name for key, name in earlier.items() if fold("/" + name) not in paths}
    names = names_for(inputs, earlier)
    assert names.items() >= earlier.items()
    assert len({fold(name) for name in names.values()}) == len(names)
    written = data.draw(st.lists(st.sampled_from(sorted(names))))
    assert names_for(inputs, earlier | {key: names[key] for key in written}) == names
