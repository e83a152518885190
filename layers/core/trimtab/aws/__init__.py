"""Everything that calls AWS: the adapters behind the ports, and the calls that the command line makes."""
