"""What every layer uses: errors, limits, files and units."""
