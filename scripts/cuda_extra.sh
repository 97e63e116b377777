#!/bin/sh
# Prints the extra that suits this machine's NVIDIA driver and cards: cuda12, cuda13, or nothing without a driver.
driver=$(nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p' | head -n 1)
[ -n "$driver" ] || exit 0
# CUDA 13 compiles for compute capability 7.5 and later, though its first drivers still serve older cards.
if [ "$driver" -lt 13 ] || nvidia-smi --query-gpu=compute_cap --format=csv,noheader | grep -Eq '^([1-6]\.|7\.[0-4])'; then
    echo cuda12
else
    echo cuda13
fi
