"""Each command's result in the terminal."""
