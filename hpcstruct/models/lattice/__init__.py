"""The CRF on grids in which each site has four neighbours."""
