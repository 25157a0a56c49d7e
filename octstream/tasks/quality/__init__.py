"""The figures of docs/quality.md, from folders of real scans."""
