"""Train the built-in segmenter's two networks on the phantom. It needs the `train` extra."""
