import asyncio
import os
import re

from callyard.client.ids import Ids


def test_the_ids_of_a_burst_are_whole_and_distinct_and_none_is_kept_for_later(monkeypatch):
    async def burst_and_one_more():
        ids = Ids(asyncio.get_running_loop())
        taken = {ids.take() for _ in range(1000)}
        await asyncio.sleep(0)
        monkeypatch.setattr(os, "urandom", bytes)
        return taken, ids.take()

    taken, later = asyncio.run(burst_and_one_more())
    assert len(taken) == 1000
    assert all(re.fullmatch("[0-9a-f]{24}", id) for id in taken)
    assert later == "0" * 24
