"""What every layer shares: errors, options, records and the compile policy."""
