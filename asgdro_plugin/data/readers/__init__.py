"""Reading users' files: tables in any of their formats, and images."""
