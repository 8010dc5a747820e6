"""The public functions and result classes, each a few lines over a workflow."""
