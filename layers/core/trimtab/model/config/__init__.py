"""The schema of fleet files and demand files."""
