"""What servers wrote, as observations: step streams and logs."""
