"""What to run, in which order, and who won. Pure logic: devices are reached through `race.Bench`."""
