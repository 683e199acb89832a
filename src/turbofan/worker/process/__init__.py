"""The worker's handles on its child processes, and the sockets that lead to them."""
