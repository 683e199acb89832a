"""`turbofan serve`: the scheduler and the two processes beside it."""
