"""The report's sections. Each is a function from a `Report` to blocks, and is listed in `report.SECTIONS`."""
