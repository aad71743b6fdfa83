"""``python -m glnem_jax`` is the ``glnem`` command."""

from glnem_jax.cli import main

raise SystemExit(main())
