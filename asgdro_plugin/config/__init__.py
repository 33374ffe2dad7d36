"""What a run is: its flags, its hyperparameters with their defaults, and the values that they resolve to."""
