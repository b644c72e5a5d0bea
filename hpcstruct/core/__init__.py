"""What every layer shares: errors, warnings, options, records and memory."""
