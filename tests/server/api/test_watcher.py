import asyncio

import pytest

from shapetune.server.api.response_cache import ResponseCache
from shapetune.server.api.watcher import Watcher
from shapetune.server.store import database
from shapetune.server.store import notifier as store_notifier


@pytest.mark.parametrize("turns", range(5))
def test_the_watcher_stops_though_it_is_notified_at_that_moment(tmp_path, turns):
    """A service waits for it before it exits, and a busy worker notifies it all the time."""
    engine = database.open_database(f"sqlite:///{tmp_path}/store.db")
    notifier = store_notifier.notifier_for(engine, tmp_path).listen(store_notifier.API)

    async def stops():
        task = asyncio.create_task(Watcher(engine, notifier, ResponseCache(1000)).run())
        await asyncio.sleep(0.001)
        notifier.notify()
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task], timeout=2)
        return task.done()

    assert asyncio.run(stops())
    engine.dispose()
