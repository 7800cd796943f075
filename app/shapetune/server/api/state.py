"""What an API process is made of, for its routers to pick from."""

import sqlalchemy as sa

from shapetune.server.api.access import Access
from shapetune.server.api.handlers import Handlers
from shapetune.server.api.response_cache import ResponseCache
from shapetune.server.api.watcher import Watcher
from shapetune.server.service.checks import FirstCalls
from shapetune.server.service.control import Control
from shapetune.server.service.dispatch import Dispatch
from shapetune.server.service.listings import Listings
from shapetune.server.service.locks import LockContents
from shapetune.server.service.lookups import Lookups
from shapetune.server.service.metrics import Metrics
from shapetune.server.service.misses import MissCounter
from shapetune.server.service.names import NameResolver
from shapetune.server.service.results import ImportedResults, PublishedResults
from shapetune.server.service.sweeping import Sweeping
from shapetune.server.service.tuning import Tuning
from shapetune.server.service.uploads import Uploads
from shapetune.server.settings import Settings
from shapetune.server.store import notifier, owners
from shapetune.server.store.database import has_write_ahead_log
from shapetune.server.store.neighbours import Neighbours


class AppState:
    def __init__(self, settings: Settings, engine: sa.Engine, token: str) -> None:
        owners.act_for(engine, settings.owner)
        self.settings, self.engine = settings, engine
        self.responses, self.misses = ResponseCache(settings.answer_cache_bytes), MissCounter(engine)
        self.access = Access(engine, token, self.responses)
        self.dispatch = Dispatch(engine, settings)
        self.watcher = Watcher(
            engine, self.dispatch.notifier.listen(notifier.API), self.responses, self.dispatch.expire
        )
        self.resolver = NameResolver(lambda: self.watcher.devices)
        self.lookups = Lookups(engine, self.resolver)
        self.control = Control(engine, self.resolver)
        self.first_calls = FirstCalls(engine, self.resolver, self.dispatch)
        self.uploads = Uploads(engine, self.resolver, self.dispatch)
        shared = (engine, self.resolver, self.dispatch, Neighbours(), self.misses)
        self.tuning, self.sweeping = Tuning(*shared), Sweeping(*shared)
        self.listings = Listings(engine, self.resolver, self.lookups)
        self.lock_contents = LockContents(engine, self.resolver)
        self.published, self.imported = PublishedResults(engine, settings.max_published_bytes), ImportedResults(engine)
        self.metrics = Metrics(engine, lambda: (self.responses.given, self.misses.total))
        self.handlers = Handlers(self.lookups, self.tuning, self.watcher, self.access, has_write_ahead_log(engine))
