"""Score profiles, methods and other tools' outputs against one another."""
