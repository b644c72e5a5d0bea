"""The table of sentences that every reader gives and every text model takes."""
