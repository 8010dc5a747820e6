"""Readers of the files that trtexec writes."""
