"""Tiles: copies of the input cells that one block of windows reads, with their padding."""
