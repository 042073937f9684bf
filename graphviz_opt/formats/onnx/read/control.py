"""If, Loop and Scan, whose bodies become regions."""
