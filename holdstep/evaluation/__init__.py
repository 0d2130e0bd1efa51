"""Policies of every kind, their episodes, `evaluate` and `audit`."""
