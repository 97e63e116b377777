"""Runs the unmodified CUDA kernels on the CPU, and checks every memory access.

`device.EmulatedDevice` implements gpuconv's `Device`; tests reach it through `tests.support.targets`. g++ compiles a
kernel's text after the headers in include/, and runtime/ runs its threads as fibers.

A launch raises `KernelFault`, naming the source line, for:

- an access outside the arrays passed, the shared memory asked for or a local array, or a misaligned one;
- a write through a const argument, or into a gap between a view's elements;
- a read of shared memory that an async copy has yet to reach, or that the block has not written (a 16-byte vector
  may be partly unwritten, and gets 0xFF there);
- two threads using the same shared bytes, one of them writing, with no barrier between (`__syncwarp` orders the
  lanes that it names; a shuffle orders nothing);
- threads waiting at different barriers or warp instructions, and integer division by zero;
- a launch that the card, the `__launch_bounds__` or the signature does not allow;
- on Hopper: a deadlock, a wrong byte count, a read before its tensor copy's barrier, a copy over bytes that a warp or
  a wgmma may still read, and a wgmma's registers used before its wait or without a fence. Order through an mbarrier
  is followed for whole warps, and only for bytes that tensor copies bring. Such copies and wgmma are not counted.

New arrays hold 0xFF, which is NaN in every float format, so an output that is never written shows.

It does not show timing, races in global memory, the flushing of subnormals by C++ operators, the exact bits of
tensor-core sums, or mistakes in the inline PTX itself (tests/probes holds that to the manual on a GPU).
"""
