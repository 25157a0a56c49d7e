"""A user's own model as the segmenter."""
