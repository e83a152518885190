"""What can be launched, how much load each replica carries, and what it costs. Every stage uses this package."""
