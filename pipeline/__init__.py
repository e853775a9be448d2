"""The command line, `build()` and the set-up of runners."""
