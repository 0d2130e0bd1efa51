"""From a JAX function of one row to native code that runs one row in each vector lane.

It knows nothing of robots. `lowering` expands a jaxpr into a `graph` of scalars, `guards` finds the
work that is often zero in all lanes, `schedule` orders it, `llvm_ir` writes it out, and `kernel`
compiles, caches and runs it. Loading a cached kernel does not import JAX.
"""
