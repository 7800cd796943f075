"""Sets, devices, jobs and winners in SQL, and the queue. The same code runs on SQLite and PostgreSQL."""
