"""The tick, and all that it is built from: keywords, perception and randomisation."""
