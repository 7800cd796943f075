"""What the service does for a request, with no HTTP in it. Its methods block, so routes call them in threads."""
