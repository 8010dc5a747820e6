"""The saved formats and their validation."""
