"""The family `token`: all that it takes to check and time the rungs."""
