"""What tasks store: XComs, state, the progress of streams, and logs."""
