"""Fusions that nearly apply: recognising the places, and finding what blocks each.

A rule in ``rules`` recognises what some nodes compute and lists what might block their fusion.
``proof`` cuts the place out, lifts those suspects, and lets ORT say which of them mattered.
"""
