"""Gateway keys, and the limits that they carry."""
