"""Pure functions over graphs and captures."""
