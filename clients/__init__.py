"""Checks with other people's libraries and with a robot's bare install. `make clients` runs them."""
