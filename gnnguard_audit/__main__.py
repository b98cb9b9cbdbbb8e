"""`python -m gnnguard_audit` is the `gnnguard` command."""

from gnnguard_audit.cli import main

raise SystemExit(main())
