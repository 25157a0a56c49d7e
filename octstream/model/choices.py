"""The words that describe an acquisition. `--help` lists them, so this module imports nothing."""

PATTERNS = ("raster", "radial", "circle", "unrelated")
EYES = ("OD", "OS")

# Unit steps (rightward, downward) on a fundus picture that has the superior retina at the top.
HEADINGS = {"down": (0, 1), "up": (0, -1), "right": (1, 0), "left": (-1, 0)}
# The heading of the slices, then that of the A-scans. The first is assumed where nothing is said.
DIRECTIONS = ("down,right", "down,left", "up,right", "up,left", "right,down", "right,up", "left,down", "left,up")
