"""Small experiments that hold virtual and real GPUs to one reading of the PTX manual."""
