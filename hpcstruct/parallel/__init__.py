"""Strategies: which rank decodes which examples, and how the ranks' updates are combined."""

STRATEGIES = {
    "minibatch": (
        "parallel.minibatch.strategy:Minibatch",
        "parallel.full_batch:FullBatch",
        "parallel.allreduce:Allreduce",
    ),
    "ipm": ("parallel.ipm:ParameterMixing",),
    "lockfree": ("parallel.lockfree.strategy:LockFree",),
    "locked": ("parallel.lockfree.strategy:Locked",),
    "async": ("parallel.lockfree.asynchronous:Asynchronous",),
}
