"""A bank's files as blocks of rows, whatever their format."""
