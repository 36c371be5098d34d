import os
import re

from callyard.client.ids import Ids


def test_the_ids_of_a_burst_are_whole_and_distinct():
    ids = Ids()
    taken = {ids.take() for _ in range(1000)}

    assert len(taken) == 1000
    assert all(re.fullmatch("[0-9a-f]{24}", id) for id in taken)


def test_no_id_is_kept_from_an_earlier_burst(monkeypatch):
    ids = Ids()
    ids.take(), ids.take()
    ids.forget()
    monkeypatch.setattr(os, "urandom", bytes)

    assert ids.take() == "0" * 24
