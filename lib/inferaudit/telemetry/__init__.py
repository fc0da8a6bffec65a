"""What servers wrote: step streams, logs and metrics."""
