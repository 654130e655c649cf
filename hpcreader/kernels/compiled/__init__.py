"""The CPU's kernels, which Numba compiles. They are imported only when the cache lacks one's machine code.

Each public function takes types and options, and returns the function to compile. A kernel works on sample `i` of a
table of `n`. Its other arguments are addresses: the table; what to add to the source's and the target's; working
memory; and three constant arrays. Kernels allocate and raise nothing, so their machine code needs no run-time library.
"""
