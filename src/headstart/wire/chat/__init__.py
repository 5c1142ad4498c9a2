"""OpenAI's Chat Completions API, and the dialects of the servers that copy it."""
