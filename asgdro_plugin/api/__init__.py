"""The commands' work as Python functions, and the scikit-learn classifier."""
