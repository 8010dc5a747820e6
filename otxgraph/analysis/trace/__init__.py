"""What recordings made elsewhere add up to, and what differs between two profiles."""
