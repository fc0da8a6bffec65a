"""From files to runs, with their servers, and an account of every file."""
