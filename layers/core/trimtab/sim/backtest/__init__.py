"""Replaying recorded traffic against a fleet file and against other autoscalers."""

from trimtab._moved import forward

forward(__name__)
