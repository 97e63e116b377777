"""The records that describe a call, and the pieces from which the checks in `gpuconv.api` are made."""
