"""The `Denoiser` protocol, and the two methods."""
