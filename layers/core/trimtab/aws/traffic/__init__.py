"""Adapters for the traffic port: target groups, weighted listeners and Cloud Map."""
