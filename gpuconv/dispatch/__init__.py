"""Decides where a call runs, moves its arrays there, and returns the result as the caller's kind."""
