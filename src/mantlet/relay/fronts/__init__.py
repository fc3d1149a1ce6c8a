"""Ways for a client to reach the gateway."""
