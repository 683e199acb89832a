"""The commands about pools, Variables, Connections and users."""
