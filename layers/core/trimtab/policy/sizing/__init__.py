"""Stage 2: how much capacity is needed. It turns readings into a target."""

from trimtab._moved import forward

forward(__name__)
