class PtxError(RuntimeError):
    """PTX that cannot be loaded, a launch that it does not allow, or a fault while it runs."""
