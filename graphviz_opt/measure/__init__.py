"""Timing, machine ceilings and equivalence checks."""
