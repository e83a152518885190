"""Stages 2 and 3 for a fleet that scales on resource demand: fit work onto nodes, add nodes, drain idle ones."""
