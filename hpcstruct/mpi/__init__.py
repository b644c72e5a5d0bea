"""Ranks, nodes, shared windows and launchers. mpi4py is imported only under a launcher."""
