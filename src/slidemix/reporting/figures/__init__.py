"""The report's figures, drawn at the size at which a journal prints them."""
