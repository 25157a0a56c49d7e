"""The viewer: a page of plain files, and the routes that it asks."""
