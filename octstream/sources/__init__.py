"""Where the daemon's frames come from."""
