"""Who decodes what, and how updates meet. Only this layer imports mpi4py."""

STRATEGIES = {
    "minibatch": ("parallel.minibatch.strategy:Minibatch", "parallel.full_batch:FullBatch"),
    "ipm": ("parallel.ipm:ParameterMixing",),
    "lockfree": ("parallel.lockfree.strategy:LockFree",),
    "locked": ("parallel.lockfree.strategy:Locked",),
    "async": ("parallel.lockfree.asynchronous:Asynchronous",),
}
