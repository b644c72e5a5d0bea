"""Many runs of one job, with settings, folds and seeds that differ, and their comparison."""
