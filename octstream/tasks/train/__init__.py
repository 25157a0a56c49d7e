"""Train a profile from users' files, and let them correct the segmentation that it learns from."""
