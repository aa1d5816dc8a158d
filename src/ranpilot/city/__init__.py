"""Buildings, streets, sites, trips and the generated city."""
