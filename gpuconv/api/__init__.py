"""The public functions: their signatures and documentation, and the checks that turn a call into a problem."""
