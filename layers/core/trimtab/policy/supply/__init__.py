"""Stage 3: which replicas to launch, drain or replace so that the fleet meets its target."""

from trimtab._moved import forward

forward(__name__)
