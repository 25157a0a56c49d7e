"""The viewer: a page of plain files, and the routes that it asks. Nothing here runs between requests."""

from octstream.daemon.viewer.routes import add_routes

__all__ = ["add_routes"]
