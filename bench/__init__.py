"""Times Tensieve against the speed of a plain copy and beside its peers: `python -m bench`."""
