"""Small experiments that hold the emulator and real GPUs to one reading of the PTX manual."""
