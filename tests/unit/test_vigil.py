from itertools import count
from types import SimpleNamespace

import pytest

from callyard.runtime import vigil


@pytest.fixture
def polled(monkeypatch):
    """For each of some calls, whether one worker polled for its result."""
    monkeypatch.setattr(vigil, "CORES", 2)
    monkeypatch.setattr(vigil, "monotonic", count(step=0.0001).__next__)
    keeper = vigil.Vigil()

    def one(answers, quick):
        reads = []
        runner = SimpleNamespace(channel=SimpleNamespace(read=lambda: reads.append(1) or answers))
        keeper.keep(SimpleNamespace(runner=runner, crew=SimpleNamespace(is_quicker_than=lambda _: quick)))
        return bool(reads)

    return lambda calls, answers=True, quick=True: [one(answers, quick) for _ in range(calls)]


def test_a_worker_polls_only_for_quick_tools_and_with_a_core_to_spare(polled, monkeypatch):
    assert all(polled(10))
    assert not any(polled(10, quick=False))
    monkeypatch.setattr(vigil, "CORES", 1)
    assert not any(polled(10))


def test_polling_in_vain_becomes_rare_and_returns_once_it_helps(polled):
    assert sum(polled(1000, answers=False)) < 15
    assert all(polled(300)[-40:])
