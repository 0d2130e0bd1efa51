"""Reading the logs of real robots, and writing what a replay made of them."""
