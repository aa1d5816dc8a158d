"""One folder for each radio decision."""
