"""Replaying recorded traffic against a fleet file and against other autoscalers."""
