"""The schema of fleet files and demand files.

`trimtab schema` prints the class names and docstrings of a fleet file's sections, and the docstrings of their fields.
Users see any change to them, so put notes for maintainers in # comments.
"""
