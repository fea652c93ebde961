"""Batching, order and recovery, on a pipeline that doubles numbers."""

import itertools
import queue
import threading
import time

import pytest
import torch

from tfkit import InputError
from tfkit.runtime.pipeline import Pipeline, finite


class Doubler(Pipeline):
    task, room = "segment", 100

    def _load(self, path):
        self.batches = []
        return []

    def _split(self, source):
        for number in source:
            if number == "bad":
                raise InputError("bad input")
            yield number

    def _cost(self, unit):
        return 1

    def _full_batch(self):
        return 8

    def _run(self, units):
        if len(units) > self.room:
            raise torch.OutOfMemoryError
        self.batches.append(len(units))
        return finite(torch.tensor(units, dtype=self.dtype) * 2).tolist()

    def join(self, parts):
        return parts


def test_units_of_many_inputs_share_batches_and_keep_their_order():
    doubler, inputs = Doubler(device="cpu", precision="fp32"), [list(range(n % 5 + 1)) for n in range(40)]
    assert list(doubler.map(inputs)) == [[2 * n for n in numbers] for numbers in inputs]
    assert doubler.batches == [8] * 15


def test_a_bad_input_fails_alone():
    doubler = Doubler(device="cpu", precision="fp32")
    first, second, third = doubler.map([[1], [2, "bad"], [3]], return_errors=True)
    assert (first, str(second), third) == ([2], "bad input", [6])
    with pytest.raises(InputError):
        doubler(["bad"])


def test_running_out_of_memory_halves_the_batch():
    doubler = Doubler(device="cpu", precision="fp32")
    doubler.room = 3
    assert doubler(range(50)) == list(range(0, 100, 2))
    doubler.room = 0
    with pytest.raises(InputError, match="out of memory"):
        doubler([1])


def test_what_overflows_is_redone_in_fp32_and_never_passed_off():
    results = list(Doubler(device="cpu", precision="fp16").map([[1], [60_000], [float("nan")]], return_errors=True))
    assert results[:2] == [[2], [120_000]]
    assert "not finite" in str(results[2])


def test_a_result_does_not_wait_for_the_next_input():
    inputs = queue.Queue()
    inputs.put([1])
    results = Doubler(device="cpu", precision="fp32").map(iter(inputs.get, None))
    assert next(results) == [2]
    inputs.put(None)
    assert list(results) == []


def test_an_endless_stream_is_read_only_a_little_ahead_and_can_be_dropped():
    before, taken = set(threading.enumerate()), itertools.count()
    results = Doubler(device="cpu", precision="fp32", threads=2).map([n] for n in taken)
    assert list(itertools.islice(results, 3)) == [[0], [2], [4]]
    results.close()
    deadline = time.monotonic() + 30
    while set(threading.enumerate()) - before and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not set(threading.enumerate()) - before
    assert next(taken) < 100
