"""Running executed graphs piece by piece, so that each place where they differ can be timed."""
