"""From boxes and arrows to SVG."""
