"""Stage 3: which replicas to launch, drain or replace so that the fleet meets its target."""
