"""Pages and pictures, from saved results."""
