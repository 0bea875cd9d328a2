"""One package for each command that looks at data or runs, named for that command."""
