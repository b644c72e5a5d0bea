"""Who decodes what, and how updates meet. Only this layer imports mpi4py."""

STRATEGIES = {
    "minibatch": ("parallel.minibatch:Minibatch", "parallel.full_batch:FullBatch"),
    "ipm": ("parallel.ipm:ParameterMixing",),
    "lockfree": ("parallel.lockfree:LockFree",),
    "locked": ("parallel.lockfree:Locked",),
    "async": ("parallel.asynchronous:Asynchronous",),
}
