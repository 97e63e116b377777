"""Turns arguments as users spell them into a problem, or into an error that says what would fit."""
