"""HTTP: the connection, the gateway that every request passes, and the routes."""
