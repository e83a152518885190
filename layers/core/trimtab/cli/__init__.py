"""The command line. The modules at this level are shared by several commands."""
