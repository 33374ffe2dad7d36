"""The torch modules that algorithms build: a model together with its step."""
