"""The ASGDRO step. It depends on torch alone."""
