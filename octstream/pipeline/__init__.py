"""The one path from raw frames to enhanced slices, shared by live, offline and resumed runs."""
