"""What an API process is made of, for its routers to pick from."""

import sqlalchemy as sa

from shapetune.api.access import Access
from shapetune.api.answers import Answers
from shapetune.api.catalogue import Catalogue
from shapetune.api.checks import FirstCalls
from shapetune.api.control import Control
from shapetune.api.dispatch import Dispatch
from shapetune.api.lookups import Lookups
from shapetune.api.misses import MissCounter
from shapetune.api.sweeping import Sweeping
from shapetune.api.tuning import Tuning
from shapetune.api.uploads import Uploads
from shapetune.api.watcher import Watcher
from shapetune.settings import Settings
from shapetune.store import bell, owners
from shapetune.store.neighbours import Neighbours


class Parts:
    def __init__(self, settings: Settings, engine: sa.Engine, token: str) -> None:
        owners.act_for(engine, settings.owner)
        self.settings, self.engine = settings, engine
        self.answers, self.misses = Answers(settings.answer_cache_bytes), MissCounter(engine)
        self.access = Access(engine, token, self.answers)
        self.dispatch = Dispatch(engine, settings)
        self.watcher = Watcher(engine, self.dispatch.bells.listen(bell.API), self.answers, self.dispatch.expire)
        self.catalogue = Catalogue(lambda: self.watcher.devices)
        self.lookups = Lookups(engine, self.catalogue)
        self.control = Control(engine, self.catalogue)
        self.first_calls = FirstCalls(engine, self.catalogue, self.dispatch)
        self.uploads = Uploads(engine, self.catalogue, self.dispatch)
        shared = (engine, self.catalogue, self.dispatch, Neighbours(), self.misses)
        self.tuning, self.sweeping = Tuning(*shared), Sweeping(*shared)
