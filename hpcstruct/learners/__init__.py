"""Constraints or gradients in, weight change out. No loop and no MPI."""

LEARNERS = {
    "perceptron": "learners.perceptron:Perceptron",
    "mira": "learners.mira:Mira",
    "sgd": "learners.sgd:Sgd",
    "smd": "learners.smd:Smd",
    "lbfgs": "learners.lbfgs:Lbfgs",
}
