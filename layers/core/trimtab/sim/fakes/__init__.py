"""In-memory implementations of every port, on a clock that the caller moves."""
