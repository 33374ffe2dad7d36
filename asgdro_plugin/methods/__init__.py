"""An ``Algorithm`` says how to train, without torch. The ``Method`` that it builds holds model and step."""
