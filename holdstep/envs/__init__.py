"""The four interfaces over the tick, and rendering."""
