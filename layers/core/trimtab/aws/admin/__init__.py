"""AWS calls that only the command line makes: checks, discovery, takeover and removal."""
