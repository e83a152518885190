"""The stack's own parts: its table, queue, state machine, functions, events and telemetry."""
