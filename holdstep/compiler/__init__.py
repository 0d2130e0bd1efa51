"""From a JAX function of one row to native code that runs one row in each vector lane.

It knows nothing of robots. `lowering` expands a jaxpr into a `graph` of scalars, `guards` finds the
work that is often zero in all lanes, `schedule` orders it, and `llvm_ir` writes it out.

`building` makes one float32 `kernel` of that. `staging` makes a `program` in 64 bits, which may
call Python on its way. Loading a cached kernel does not import JAX. `ptx` makes a kernel for a GPU,
with one row in each thread, and `launch` calls it from JAX.
"""
