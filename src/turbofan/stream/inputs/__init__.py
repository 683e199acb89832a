"""The input of a stream, as the arguments of the item at each index."""
