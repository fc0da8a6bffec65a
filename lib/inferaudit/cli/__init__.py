"""Arguments and terminal output. Heavy libraries are imported inside commands, so that `--help` stays quick."""
