"""Model selection, and the tables that follow from it."""
