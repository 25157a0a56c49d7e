"""What every part agrees on: a scan, its acquisition, its layers, its outputs, and errors."""
