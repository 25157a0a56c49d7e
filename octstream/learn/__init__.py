"""Dictionary training, profiles and measures of quality."""
