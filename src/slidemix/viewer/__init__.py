"""The server and the page that show slides under their evidence."""
