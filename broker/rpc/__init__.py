"""How processes talk to a broker: its socket, the wire, and clients."""
