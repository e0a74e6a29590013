"""What agents replied and spent, read from the transcripts that they keep. Nothing here writes to those."""
