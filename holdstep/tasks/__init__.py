"""What a task is, and one file for each task, with its MJCF beside it."""
