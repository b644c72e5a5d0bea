"""CSV, TSV and other tables of numbers."""
