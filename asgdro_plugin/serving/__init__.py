"""What follows training: scoring a model on new data, and handing it to a server."""
