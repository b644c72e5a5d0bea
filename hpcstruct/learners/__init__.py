"""Learners turn constraints or gradients into changes of the weights. They use no MPI."""

LEARNERS = {
    "perceptron": "learners.perceptron:Perceptron",
    "mira": "learners.mira:Mira",
    "sgd": "learners.sgd:Sgd",
    "smd": "learners.smd:Smd",
    "lbfgs": "learners.lbfgs:Lbfgs",
    "adam": "learners.adam:Adam",
}
