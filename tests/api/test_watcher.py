import asyncio

import pytest

from shapetune.api.answers import Answers
from shapetune.api.watcher import Watcher
from shapetune.store import bell, database


@pytest.mark.parametrize("turns", range(5))
def test_the_watcher_stops_though_it_is_notified_at_that_moment(tmp_path, turns):
    """A service waits for it before it exits, and a busy worker notifies it all the time."""
    engine = database.open_database(f"sqlite:///{tmp_path}/store.db")
    notifier = bell.bells_for(engine, tmp_path).listen(bell.API)

    async def stops():
        task = asyncio.create_task(Watcher(engine, notifier, Answers(1000)).run())
        await asyncio.sleep(0.001)
        notifier.ring()
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task], timeout=2)
        return task.done()

    assert asyncio.run(stops())
    engine.dispose()
