"""The executor's own tests. Each check has a planted bug that it must find, and a right twin that it must pass."""
