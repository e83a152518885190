"""The data that everything else passes around: fleet files, observations, state and decisions.

Most dataclasses here are stored as JSON, with their field names as keys, and `--json` prints some of them. Do not
rename a field.
"""
