"""The way through a call: `run` has `prepare` check and plan it, and `execute` carry it out."""
