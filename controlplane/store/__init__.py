"""What a home keeps on disk: records, journals, locks and configuration."""
