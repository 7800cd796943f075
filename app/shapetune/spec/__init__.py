"""A set as data: its format, its expressions, and what they come to for one request."""
