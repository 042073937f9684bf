"""What `check`, `check_rule` and `diff` share: running two graphs and judging the difference."""
