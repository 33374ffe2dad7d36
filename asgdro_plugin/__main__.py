"""``python -m asgdro_plugin`` is the ``asgdro`` command."""

from asgdro_plugin.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
