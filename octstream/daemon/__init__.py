"""Receive, schedule, publish and serve."""
