"""Running models and reading what profilers record."""
