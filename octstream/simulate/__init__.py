"""The retina phantom and the simulated scanner."""
