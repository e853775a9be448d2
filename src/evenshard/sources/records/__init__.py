"""Records in the user's hands: plain dicts, as they are read and as they come back to be written."""
