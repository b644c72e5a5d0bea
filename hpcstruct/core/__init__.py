"""What every layer shares: errors, options, records and memory."""
