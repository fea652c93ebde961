import pytest
from hypothesis import settings

import tfkit

settings.register_profile("quick", derandomize=True, max_examples=150, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def transcriber():
    return tfkit.Transcriber()


@pytest.fixture(scope="session")
def reader():
    return tfkit.TextReader()


@pytest.fixture(scope="session")
def segmenter():
    return tfkit.Segmenter()
