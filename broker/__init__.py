"""The broker: one process a session, which holds delegation, the fence and setup."""
