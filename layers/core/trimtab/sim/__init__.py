"""The real control loop over simulated machines, for backtests, drills and tests."""
