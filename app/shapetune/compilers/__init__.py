"""Source to binary. These run in confined child processes and need no device."""
