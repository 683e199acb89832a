"""How runs come to be, and how they are cleared and marked."""
