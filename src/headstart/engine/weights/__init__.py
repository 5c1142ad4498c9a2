"""From a model's name to a GGUF file that llama.cpp can load."""
