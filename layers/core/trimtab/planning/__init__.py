"""What a fleet would launch from empty, for `trimtab plan`."""
