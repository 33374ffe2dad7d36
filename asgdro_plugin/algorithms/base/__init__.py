"""What algorithms derive from. An ``Algorithm`` says how to train, and loads no torch."""
