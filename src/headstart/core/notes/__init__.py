"""What each lever writes into a call's record. Every field has a default, so old records keep opening."""
