"""Run by `shapetune.server.store.database.open_database`, on its connection and inside its transaction.

Name a migration `NNNN_what_it_does.py`, with `revision = "NNNN"`: the highest number is the head.
"""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
with context.begin_transaction():
    context.run_migrations()
