"""Which runs are repeats, which are rivals, and what to call them."""
