"""Users' file formats."""
