"""Teacher-forced replay of a corpus through a model and its drafter."""
