"""The public functions: signatures and documentation, each one call into `dispatch`."""
