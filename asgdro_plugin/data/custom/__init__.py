"""A user's own data: a folder of domains, or a table."""
