"""The binary model files of CRFsuite. All numbers in them are little-endian."""
