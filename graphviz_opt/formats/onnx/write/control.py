"""If and Loop, whose regions become bodies."""
