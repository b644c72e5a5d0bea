"""Labelled grids, in arrays or in folders of images."""
