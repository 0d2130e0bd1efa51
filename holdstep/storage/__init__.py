"""Run folders, exports and their formats."""
