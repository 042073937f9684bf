"""The timing lab: how to time fairly, and a module for each question that it answers."""
