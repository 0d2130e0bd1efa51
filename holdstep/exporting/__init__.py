"""Turning a policy and its loop into a folder for the robot."""
