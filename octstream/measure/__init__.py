"""Numbers and maps from a scan: its verdict, thickness, slabs, and measures of quality. It stays empty of imports."""
