"""From timings to gains: what each rewrite saved, and why."""
