"""Variables, Connections and other secrets, and moving them to a new key."""
