"""Self-contained HTML pages, drawn from the JSON reports."""
