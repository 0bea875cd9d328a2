"""A bundle in the files that openpi, LeRobot, OpenTau and the Hub read."""
