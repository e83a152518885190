"""Stage 2: how much capacity is needed. It turns readings into a target."""
