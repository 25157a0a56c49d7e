"""Multiscale sparsity based tomographic denoising of one B-scan."""
