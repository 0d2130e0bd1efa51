"""From a robot's logs to its figures, its delays and its sensors."""
