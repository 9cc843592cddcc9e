"""Finds races and other faults of kernels, on the CPU.

`instrumenting` makes a kernel log its accesses and its synchronisation. `checker`, which is itself
a kernel, reads that log and keeps the `shadow` memory. `findings` words what it found.
`privacy`, `phases` and `likeness` find the accesses that need no checking.
"""
