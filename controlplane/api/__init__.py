"""`Fleet`, and the bulk and remote forms of the verbs. Nothing here prints."""
