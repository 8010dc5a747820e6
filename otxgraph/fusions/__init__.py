"""Fusions that nearly apply: recognising the places, and finding what blocks each.

A rule in ``rules`` recognises what some nodes compute and lists what might block their fusion.
``proof`` extracts the place, edits these candidate blockers away, and asks ORT which mattered.
"""
