"""The AWS adapters behind the ports, and the calls with which the command line administers an account."""
