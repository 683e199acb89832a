"""One try of a stream: reading its input, starting its items and deciding how it ends."""
