"""Finding the fastest engine settings for one machine and one set of prompts."""
