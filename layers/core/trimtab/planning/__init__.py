"""What a fleet would launch if it started with no replicas. `trimtab plan` prints this."""
