"""The methods for convolutions, which all end in BLAS. `cpu.methods` chooses among them.

Here x and y are (batch, groups, channels or filters, *space), and a weight is (groups, filters, channels, *taps).
"""
