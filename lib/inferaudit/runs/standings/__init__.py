"""Which config is best, where it wins, and how much load it holds."""
