"""The commands, for Python. Each imports what it needs only when it is called."""
