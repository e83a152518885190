"""Sizing to an objective: measure demand, forecast it one boot ahead, and add a margin that queueing steers."""
