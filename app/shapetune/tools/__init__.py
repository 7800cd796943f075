"""What the commands that need no service do, for the SDK too. Each module is loaded when it is first used."""
