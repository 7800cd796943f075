"""What an API process is made of, for its routers to pick from."""

import sqlalchemy as sa

from shapetune.server.api.access import Access
from shapetune.server.api.response_cache import Answers
from shapetune.server.api.uploads import Uploads
from shapetune.server.api.watcher import Watcher
from shapetune.server.service.checks import FirstCalls
from shapetune.server.service.control import Control
from shapetune.server.service.dispatch import Dispatch
from shapetune.server.service.lookups import Lookups
from shapetune.server.service.misses import MissCounter
from shapetune.server.service.names import Catalogue
from shapetune.server.service.sweeping import Sweeping
from shapetune.server.service.tuning import Tuning
from shapetune.server.settings import Settings
from shapetune.server.store import notifier, owners
from shapetune.server.store.neighbours import Neighbours


class Parts:
    def __init__(self, settings: Settings, engine: sa.Engine, token: str) -> None:
        owners.act_for(engine, settings.owner)
        self.settings, self.engine = settings, engine
        self.answers, self.misses = Answers(settings.answer_cache_bytes), MissCounter(engine)
        self.access = Access(engine, token, self.answers)
        self.dispatch = Dispatch(engine, settings)
        self.watcher = Watcher(engine, self.dispatch.bells.listen(notifier.API), self.answers, self.dispatch.expire)
        self.catalogue = Catalogue(lambda: self.watcher.devices)
        self.lookups = Lookups(engine, self.catalogue)
        self.control = Control(engine, self.catalogue)
        self.first_calls = FirstCalls(engine, self.catalogue, self.dispatch)
        self.uploads = Uploads(engine, self.catalogue, self.dispatch)
        shared = (engine, self.catalogue, self.dispatch, Neighbours(), self.misses)
        self.tuning, self.sweeping = Tuning(*shared), Sweeping(*shared)
