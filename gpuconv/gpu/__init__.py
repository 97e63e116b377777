"""Plans problems as kernel launches, with a folder for each family in kernels/. `runtime` runs the plans."""
