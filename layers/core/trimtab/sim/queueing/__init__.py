"""Queueing models that turn arrivals and capacity into waits and gauge readings."""
