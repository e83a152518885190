"""What an operator does to a stored fleet: apply, override, retire, and read its decision log."""
