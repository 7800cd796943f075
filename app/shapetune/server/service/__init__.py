"""What the service does, with no HTTP. Its methods block, so the routes call them in threads."""
