"""Pixels: slide readers, tissue, tiles and cell images."""
