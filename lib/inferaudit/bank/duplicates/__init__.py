"""The search for rows that repeat other rows."""
