"""The CRF on grids with four neighbours."""
