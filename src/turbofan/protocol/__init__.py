"""The messages between Turbofan's processes, and the link that carries them."""
