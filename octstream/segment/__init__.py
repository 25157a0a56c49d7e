"""The `Segmenter` protocol, the built-in segmenter, and the labels that follow from its boundaries."""
