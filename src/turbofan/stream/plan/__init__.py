"""What a stream is to do, as it was declared: its options and its steps."""
