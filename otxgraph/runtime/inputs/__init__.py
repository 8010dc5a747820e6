"""What a model is fed: the user's own values, or seeded ones at sizes that it accepts."""
