"""The ``asgdro`` command: it parses arguments, calls the library and prints."""
