"""From features and weights to the labels' scores."""
