"""Stage 1: what is running. It brings the replica records up to date with what the tick observed."""
