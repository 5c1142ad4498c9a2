"""The local embedding model, shared by the levers that compare meanings."""
