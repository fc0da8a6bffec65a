"""Running a job's stages on threads or on Ray: batches, exchange files and checkpoints."""
