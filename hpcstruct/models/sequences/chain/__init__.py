"""The first-order chain: a CRF or a large-margin model, with exact inference."""
