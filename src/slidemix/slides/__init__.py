"""Pixels: slide readers, tissue, tiles and cell images."""

BUILT_IN: dict[str, str] = {}
