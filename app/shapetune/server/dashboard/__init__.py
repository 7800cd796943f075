"""The dashboard: pages rendered on the server. `routes.py` lists them, and `pages.py` is what all go through."""
